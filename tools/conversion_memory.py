"""Measure the peak memory of `dlm convert` on a full-size checkpoint with synthetic values.

    python tools/conversion_memory.py MODEL SCRATCH

MODEL is a hub id or a folder; only its config and tokenizer are read. SCRATCH needs room for two
copies of the checkpoint in bfloat16, and is left as it was found.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

from dlm_jax import storage
from dlm_jax.checkpoints.families import identify
from dlm_jax.checkpoints.locate import INDEX, SIDE_FILES, locate

SHARDS = 6
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def synthesise(model: Path, folder: Path) -> None:
    places = identify(storage.read_json(model / "config.json")).places()
    values = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(jnp.bfloat16)
    weight_map: dict[str, str] = {}
    for number, names in enumerate(np.array_split(list(places), SHARDS), 1):
        shard = f"model-{number:05d}-of-{SHARDS:05d}.safetensors"
        save_file(
            {str(name): np.resize(values, places[name].shape) for name in names}, folder / shard
        )
        weight_map |= dict.fromkeys(map(str, names), shard)
    storage.write_json(folder / INDEX, {"weight_map": weight_map})
    for name in SIDE_FILES:
        if (model / name).is_file():
            shutil.copyfile(model / name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scratch", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        source = Path(scratch, "source")
        source.mkdir()
        synthesise(locate(arguments.model, weights=False), source)
        size = sum(shard.stat().st_size for shard in source.glob("*.safetensors"))
        start = time.monotonic()
        command = [sys.executable, "-m", "dlm_jax", "convert", str(source), f"{scratch}/converted"]
        # A child starts with its parent's peak, so a small process in between does the measuring.
        peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, *command]))
        seconds = time.monotonic() - start
    print(f"checkpoint {size / 1e9:.2f} GB, peak memory {peak / 1e9:.2f} GB, {seconds:.0f} s")


if __name__ == "__main__":
    main()
