"""Several devices and several processes, each in processes of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.export
import pytest

from jaxopt_book.harness import ImageTask, StrongCNN, cli, load_data, load_results
from jaxopt_book.harness.contenders import contenders
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.step import Stepper

# Four does not divide the batch, nor the batch the data.
COMMAND = [
    "compare",
    "--optimizers",
    "nesterov,sgd",
    "--model",
    "strong",
    "--augment",
    "--lr",
    "1e-3",
]
COMMAND += ["--train-size", "50", "--test-size", "21", "--batch-size", "22", "--epochs", "2"]


def launch(devices, *arguments):
    environment = {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "no_proxy": "127.0.0.1",
    }
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        env=os.environ | environment | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    try:
        for process in processes:
            output = process.communicate(timeout=300)[0]
            assert process.returncode == 0, output[-5000:]
    finally:
        for process in processes:
            process.kill()


def scores(folder):
    rows = load_results(folder).history()
    return [row[key] for row in rows for key in ("train_loss", "test_loss", "test_accuracy")]


@pytest.mark.slow
def test_sharded_steps():
    finish(launch(4, "pytest", "-q", "--tb=short", Path(__file__).with_name("on_four_devices.py")))


@pytest.mark.slow
def test_four_devices_and_two_processes_train_as_one_device_does(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["jaxopt_book", *COMMAND, "--checkpoint-seconds", 0, "--out"]
    finish(launch(4, *command, tmp_path / "four"))
    finish(*(launch(1, *command, tmp_path / "two", "--distributed", address, 2, n) for n in (0, 1)))
    cli.main([*COMMAND, "--out", str(tmp_path / "one")])
    for folder, device in [("four", "4 x cpu"), ("two", "2 x cpu")]:
        assert load_results(tmp_path / folder).device == device
        assert scores(tmp_path / folder) == pytest.approx(scores(tmp_path / "one"), rel=2e-3)


@pytest.mark.parametrize("optimizer", ["soap", "hessian_free"])
def test_training_step_lowers_for_accelerators(optimizer):
    feed = Feed(ImageTask(load_data("digits", train_size=20), StrongCNN(10, (4,)), True), 8)
    stepper = Stepper(feed, *contenders(optimizer, None, "linear"))
    state = jax.eval_shape(lambda: stepper.start(0, 0.1, 3))
    batch = next(feed.shuffled(feed.everything, 0, 0))
    for platform in ("cuda", "tpu"):
        exported = jax.export.export(jax.jit(stepper._step), platforms=[platform])(
            state, feed.train, batch
        )
        assert "stablehlo.convolution" in exported.mlir_module()
