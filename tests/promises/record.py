"""Record the folders that a release stores, and the programs of its manual.

Add its jobs to `jobs.py`. Then, with a checkout of the release:

    python -m tests.promises.record COMMIT CHECKOUT
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.promises import jobs
from tests.support import manual

DLM = (sys.executable, "-m", "dlm_jax")


def record_run(words, folder):
    subprocess.run([*DLM, *words, "--out", folder / "finished"], check=True)
    with subprocess.Popen([*DLM, *words, "--out", folder / "stopped"]) as job:
        while not (folder / "stopped/parts/00000001.json").exists():
            time.sleep(0.001)
        job.kill()


def record_training(words, folder):
    finished, stopped = folder / "finished", folder / "stopped"
    subprocess.run([*DLM, *words, "--out", finished], check=True)
    # Without its last checkpoint and its result, this is a training killed just before its end.
    shutil.copytree(finished, stopped, ignore=shutil.ignore_patterns("4", *jobs.RESULTS))
    for path in finished.iterdir():
        if path.name not in jobs.RESULTS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def record_chat(folder):
    words = [*DLM, *jobs.CHAT, "--system", "Be brief.", "--history", folder / "talk.json"]
    subprocess.run(words, input="Hello\nAnd again\n", text=True, check=True)


def record_manual(checkout, folder):
    folder.mkdir()
    pages = manual.pages(checkout)
    for page in pages:
        for number, block in enumerate(manual.blocks(page, "python")):
            (folder / f"{page.stem}-{number}.txt").write_text(block)
    commands = sorted({json.dumps(words) for page in pages for words in manual.commands(page)})
    (folder / "commands.jsonl").write_text("".join(line + "\n" for line in commands))


def tidy(folder):
    """Drop what is large and never read again, and the paths of the machine that recorded it."""
    for pattern in ("*.png", "*.pdf", ".lock", "*.tfevents*"):
        for path in list(folder.rglob(pattern)):
            path.unlink()
    for marker in folder.rglob("commit_success.txt"):
        marker.write_text("")
    for path in folder.rglob("adapter_config.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    commit, checkout = sys.argv[1], Path(sys.argv[2]).resolve()
    os.environ["PYTHONPATH"] = str(checkout)
    os.chdir(tempfile.mkdtemp())
    jobs.write_inputs()
    for record, named in ((record_run, jobs.RUNS), (record_training, jobs.TRAININGS)):
        for name, words in named.items():
            if name.startswith(commit):
                record(words, Path(name))
    record_chat(Path(commit))
    record_manual(checkout, Path(commit, "manual"))
    tidy(Path(commit))
    shutil.copytree(commit, jobs.HERE / commit)
