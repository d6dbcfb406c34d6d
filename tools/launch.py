"""Start one dlm command on many hosts. It needs only Python's own library.

    python tools/launch.py tpu --name my-slice --zone us-east5-a -- run CONFIG --out gs://b/run
    python tools/launch.py slurm --nodes 4 --gpus-per-node 8 -- train CONFIG --out /shared/run
    python tools/launch.py local --processes 2 -- run sudoku_ordering

With --dry-run it prints the commands instead. docs/pods.md says more.
"""

import argparse
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

Command = list[str]
_SECONDS_TO_SAVE = 120  # Between SIGTERM and the end, for a job that is out of time.
_SECONDS_TO_FOLLOW = 10  # For local processes to end by themselves once one has.


def on_tpu(options: argparse.Namespace, words: Command) -> list[Command]:
    dlm = shlex.join([options.program, *words, "--tpu-slice=gce"])
    ssh = ["gcloud", "compute", "tpus", "tpu-vm", "ssh", options.name, f"--zone={options.zone}"]
    ssh += [f"--project={options.project}"] if options.project else []
    return [[*ssh, "--worker=all", f"--command=cd {shlex.quote(options.directory)} && exec {dlm}"]]


def on_slurm(options: argparse.Namespace, words: Command) -> list[Command]:
    """One process on each node, with all of its GPUs."""
    first_node = '"$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)"'
    # The user's words are arguments of this script, so no shell ever reads them as code.
    task = (
        f'exec "$@" --coordinator={first_node}:{options.port} '
        f'--hosts={options.nodes} --host-id="$SLURM_PROCID"'
    )
    step = ["srun", "--kill-on-bad-exit=1", "sh", "-c", task, "sh", options.program, *words]
    sbatch = ["sbatch", "--job-name=dlm", f"--nodes={options.nodes}", "--ntasks-per-node=1"]
    sbatch += [f"--gpus-per-node={options.gpus_per_node}", "--exclusive", "--requeue"]
    sbatch += [f"--signal=TERM@{_SECONDS_TO_SAVE}", *options.sbatch]
    return [[*sbatch, f"--wrap={shlex.join(step)}"]]


def on_loopback(options: argparse.Namespace, words: Command) -> list[Command]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    dlm = ["env", "JAX_PLATFORMS=cpu", f"JAX_NUM_CPU_DEVICES={options.devices}"]
    dlm += [sys.executable, "-m", "dlm_jax", *words]
    dlm += [f"--coordinator=127.0.0.1:{port}", f"--hosts={options.processes}"]
    return [[*dlm, f"--host-id={index}"] for index in range(options.processes)]


def run_together(commands: list[Command]) -> int:
    """Pass signals on, and leave no process behind. The status is the first failure's."""
    # In their own sessions, or Ctrl-C would reach each twice, and the second does not wait to save.
    processes = [subprocess.Popen(command, start_new_session=True) for command in commands]

    def pass_on(number: int, _frame: object) -> None:
        for process in processes:
            process.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, pass_on)
    while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
        time.sleep(0.1)
    deadline = time.monotonic() + _SECONDS_TO_FOLLOW
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    status = next(filter(None, statuses), 0)
    return status if status >= 0 else 128 - status


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    places = parser.add_subparsers(required=True, metavar="{tpu,slurm,local}")
    tpu, slurm, local = (places.add_parser(name) for name in ("tpu", "slurm", "local"))
    for place, commands in ((tpu, on_tpu), (slurm, on_slurm), (local, on_loopback)):
        place.set_defaults(commands=commands)
        place.add_argument("--dry-run", action="store_true", help="print the commands, run nothing")
    for place in (tpu, slurm):
        place.add_argument("--program", default=".venv/bin/dlm", help="default: %(default)s")
    tpu.add_argument("--name", required=True, help="of the slice")
    tpu.add_argument("--zone", required=True)
    tpu.add_argument("--project")
    tpu.add_argument("--directory", default="dlm-jax", help="on the workers, from the home folder")
    slurm.add_argument("--nodes", type=_positive, required=True)
    slurm.add_argument("--gpus-per-node", type=_positive, required=True)
    slurm.add_argument("--port", type=_positive, default=29500, help="of the coordinator")
    slurm.add_argument(
        "--sbatch", action="append", default=[], metavar="FLAG", help="as in --sbatch=--time=60"
    )
    local.add_argument("--processes", type=_positive, default=2)
    local.add_argument("--devices", type=_positive, default=1, help="simulated, in each process")
    return parser


def main(argv: list[str]) -> int:
    parser, split = _parser(), argv.index("--") if "--" in argv else len(argv)
    options, words = parser.parse_args(argv[:split]), argv[split + 1 :]
    words = words[1:] if words[:1] == ["dlm"] else words
    if not words:
        parser.error("give dlm's own arguments after --, as in: -- run sudoku_ordering")
    commands = options.commands(options, words)
    if options.dry_run:
        print(" &\n".join(map(shlex.join, commands)))
        return 0
    if options.commands is on_loopback:
        return run_together(commands)
    try:
        os.execvp(commands[0][0], commands[0])
    except FileNotFoundError:
        parser.error(f"{commands[0][0]} is not installed here. Install it, or use --dry-run")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
