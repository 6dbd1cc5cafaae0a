"""The race that test_resume.py interrupts, in a module that worker processes can import."""

import io
import resource
import signal
import sys

import jax
import orbax.checkpoint  # noqa: F401  Loaded once, before the workers fork.
import sklearn.datasets  # noqa: F401

from jaxopt_book.harness import cli
from jaxopt_book.harness.store.run_folder import RunFolder

COMMAND = ["compare", "--optimizers", "sgd,rmsprop_nesterov", "--model", "tiny", "--augment"]
COMMAND += ["--train-size", "100", "--test-size", "20", "--epochs", "6", "--seeds", "2"]
COMMAND += ["--tune", "--trials", "2", "--extra-trials", "1"]


def race(folder, cache, training_began, largest_file=None, more=()):
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = io.StringIO()
    if largest_file:  # Writes beyond it fail part-way, as on a full disk.
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    stored = RunFolder._stored
    RunFolder._stored = lambda *arguments: (training_began.send(True), stored(*arguments))[1]
    cli.main([*COMMAND, *more, "--checkpoint-seconds", "0", "--out", str(folder)])
