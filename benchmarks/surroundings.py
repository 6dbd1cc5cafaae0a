"""What users meet around the optimizers, at a usual size and at ten times that."""

import argparse
import dataclasses
import itertools
import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image
from sklearn.datasets import load_sample_images

import jaxopt_book as jb
from benchmarks.measure import interleaved, print_table, timed
from benchmarks.stock_cnn import random_images
from jaxopt_book.harness import (
    ImageTask,
    Record,
    TableTask,
    TextTask,
    compare,
    load_data,
    load_results,
    write_report,
)
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.store.checkpoints import Checkpoints, Progress


def median(call):
    timed(call)  # Or compiling takes one round, and a single pause in another sets the median.
    return interleaved({"": call}, rounds=3)[""]


def image_folder(images, count, folder):
    """JPEG files in class folders. They are links to a few files, to spare the disk."""
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    for index in range(count):
        (place := folder / "images" / str(index % 10)).mkdir(parents=True, exist_ok=True)
        os.link(folder / f"{index % len(images)}.jpg", place / f"{index}.jpg")
    return folder / "images"


def loading(count, folder):
    images = image_folder(random_images(1000)[0] // 8, count, folder)
    first, second = (timed(lambda: load_data(images))[0] for _ in range(2))
    return {"Load 32x32 image files, first time": first, "Load them again": second}


def photographs(count, folder):
    images = image_folder(load_sample_images().images, count, folder)
    return {"Load 640x427 photographs": timed(lambda: load_data(images))[0]}


def evaluation(count, _):
    pixels, labels = random_images(count)
    data = load_data(
        {"x_train": pixels[:20], "y_train": labels[:20], "x_test": pixels, "y_test": labels}
    )
    feed = Feed(ImageTask(data), 64)
    variables = feed.init(0)
    feed.evaluate(variables, feed.test, np.arange(128))
    return {"Score images": timed(lambda: feed.evaluate(variables, feed.test))[0]}


def text(count, folder):
    (file := folder / "text.txt").write_bytes(b"0123456789" * (count // 10))
    return {"Load a text of so many bytes": median(lambda: TextTask(load_data(file)).identity())}


def table(count, folder):
    rows = np.random.default_rng(0).normal(size=(count, 20))
    np.savez(file := folder / "table.npz", x=rows, y=rows.sum(1))
    return {"Load rows of 20 features": median(lambda: TableTask(load_data(file)).identity())}


def checkpoints(count, folder):
    state = [jax.random.normal(jax.random.key(n), (count // 10,)) for n in range(30)]
    store, steps = Checkpoints(folder, 0), itertools.count(1)
    return {
        "Save Adam's state for so many parameters": median(
            lambda: store.save_if_due(next(steps), Progress(0.0, [], state))
        ),
        "Restore it": median(lambda: store.resume(state, {})),
    }


def reporting(count, folder):
    """A real race of one epoch lends its settings to made-up records."""
    results = compare(["sgd"], model="tiny", epochs=1, progress=False)
    (run,), names = results.runs, list("abcdefgh")
    records = [
        Record(n, n, n, n, dict.fromkeys(run.records[0].scores, 1 / n)) for n in range(1, count + 1)
    ]
    losses = {n: 1 / n for n in range(1, 201)}
    results.runs = [
        dataclasses.replace(run, optimizer=name, seed=seed, records=records, batch_losses=losses)
        for name in names
        for seed in range(3)
    ]
    results.settings["optimizers"] = dict.fromkeys(names, results.settings["optimizers"]["sgd"])
    (folder / "results.json").write_text(results.to_json())
    return {
        "Read and report 24 runs of so many epochs": median(
            lambda: write_report(load_results(folder), folder)
        )
    }


def second_call(leaves, _):
    params = [jnp.zeros(10) for _ in range(leaves)]

    def loss(params):
        return sum(jnp.sum((leaf - 1) ** 2) for leaf in params)

    return {
        "minimize again, on so many leaves": median(lambda: jb.minimize(loss, params, jb.lbfgs()))
    }


def without_jit(leaves, _):
    params = [jnp.ones(100) for _ in range(leaves)]

    def loss(params):
        return sum(jnp.sum(leaf**4) for leaf in params)

    value, grad = jax.value_and_grad(loss)(params)
    known = {"value": value, "grad": grad, "value_fn": loss}
    seconds = {}
    for name in ("jb.adam", "optax.adam", "jb.lbfgs"):
        make = getattr(jb if name.startswith("jb") else optax, name.split(".")[1])
        tx = make(1e-3) if "adam" in name else make()
        state = tx.init(params)
        seconds[f"A step of {name} without jit, on so many leaves"] = median(
            lambda tx=tx, state=state: tx.update(grad, state, params, **known)
        )
    return seconds


def main(files=6000):
    sizes = {
        loading: files,
        photographs: 1000,
        text: 10_000_000,
        table: 100_000,
        evaluation: 10_000,
        checkpoints: 400_000,
        reporting: 20,
        second_call: 4,
        without_jit: 4,
    }
    rows = []
    for measure, size in sizes.items():
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            usual, large = measure(size, Path(one)), measure(10 * size, Path(other))
        rows += [
            {
                "work": work,
                "size": f"{size:,}",
                "ms": 1e3 * usual[work],
                "ms at ten times": 1e3 * large[work],
                "growth": large[work] / usual[work],
            }
            for work in usual
        ]
    print_table("Around the optimizers", rows)
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=6000, help="the smaller number of images")
    main(parser.parse_args().files)
