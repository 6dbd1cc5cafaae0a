"""Whole processes: importing the library, and a sweep of eight learning rates."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Target, interleaved, print_table, timed
from benchmarks.stock_cnn import random_images

IMAGES, TRIALS, EPOCHS = 5000, "8", "2"


def python(*arguments):
    """Run it to its end, and give its peak memory in MB."""
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([sys.executable, *arguments], **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def imports():
    calls = {m: lambda m=m: python("-c", f"import {m}") for m in ("jaxopt_book", "optax")}
    seconds = interleaved(calls, rounds=11)
    print_table("Seconds to start Python and import", [seconds])
    return Target("Import", seconds["optax"] / seconds["jaxopt_book"], 1 / 1.1)


def sweep():
    with tempfile.TemporaryDirectory() as folder:
        file, (pixels, labels) = Path(folder, "images.npz"), random_images(IMAGES)
        np.savez(file, x_train=pixels, y_train=labels, x_test=pixels[:500], y_test=labels[:500])
        command = ["-m", "jaxopt_book", "compare", "--optimizers", "adam", "--tune"]
        options = [
            "--trials",
            TRIALS,
            "--epochs",
            EPOCHS,
            "--data",
            file,
            "--out",
            file.with_suffix(""),
        ]
        runs = {
            "jaxopt-book compare --tune": timed(lambda: python(*command, *options)),
            "Flax and optax": timed(
                lambda: python("-m", "benchmarks.plain_sweep", file, TRIALS, EPOCHS)
            ),
        }
    rows = [{"program": name, "seconds": run[0], "MB": run[1]} for name, run in runs.items()]
    print_table(f"{TRIALS} rates and a final run, {EPOCHS} epochs on {IMAGES:,} images", rows)
    return Target("Sweep of 8 rates, whole process", rows[1]["seconds"] / rows[0]["seconds"], 3)


def main():
    return [sweep(), imports()]


if __name__ == "__main__":
    main()
