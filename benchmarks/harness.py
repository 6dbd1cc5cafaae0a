"""What the harness adds to a bare jitted loop, and whether its times survive a busy machine."""

import multiprocessing
import os
import statistics

import jax
import numpy as np
import optax

from benchmarks.measure import Target, print_table, timed
from benchmarks.stock_cnn import random_images
from jaxopt_book.harness import ImageTask, TableTask, Text, TextTask, compare, load_data
from jaxopt_book.harness.plan import Plan
from jaxopt_book.harness.race import Hooks, Race

ROUNDS = 7


def tasks():
    """Each shipped task with its default model and batch, and the steps of one turn."""
    random = np.random.default_rng(0)
    rows, text = random.normal(size=(20_000, 20)), random.integers(256, size=200_000, dtype="u1")
    images = dict(zip(("x_train", "y_train"), random_images(2000)))
    return {
        "images": (ImageTask(load_data(images, test_size=128)), 50),
        "text": (TextTask(Text("random", text, text[:2049])), 15),
        "table": (TableTask(load_data({"x": rows, "y": rows.sum(1)})), 3000),
    }


def bare_loop(task, steps):
    """A call that gives the seconds of a hand-written loop: Adam, with its data on the device."""
    tx, size = optax.adam(optax.linear_schedule(1e-3, 1e-5, steps)), task.defaults["batch_size"]
    examples, key = jax.device_put(task.train), jax.random.key(0)

    def step(state, examples, positions):
        params, opt_state = state
        inputs, targets = task.batch(jax.tree.map(lambda rows: rows[positions], examples), None)
        grads = jax.grad(
            lambda params: task.loss(task.model.apply(params, inputs), targets).mean()
        )(params)
        updates, opt_state = tx.update(grads, opt_state)
        return optax.apply_updates(params, updates), opt_state

    step = jax.jit(step, donate_argnums=0)
    inputs, _ = task.batch(jax.tree.map(lambda rows: rows[:1], examples), None)

    def loop(state):
        count = len(jax.tree.leaves(examples)[0])
        for positions in np.random.default_rng(0).integers(count, size=(steps, size), dtype="i4"):
            state = step(state, examples, positions)
        return state

    def call():
        params = task.model.init(key, inputs)
        state = jax.block_until_ready((params, tx.init(params)))
        return timed(lambda: loop(state))[0]

    return call


def harness_loop(task, steps):
    """The same for the harness, compiled once, with its progress bar and its curve of losses."""
    race = Race(task, ["adam"], Plan(steps=steps, evaluate_every=steps))
    return lambda: race.run(None, Hooks()).runs[0].records[-1].seconds


def overhead():
    rows = []
    for name, (task, steps) in tasks().items():
        bare, ours = bare_loop(task, steps), harness_loop(task, steps)
        pairs = [(bare(), ours()) for _ in range(1 + ROUNDS)][1:]
        rows.append(
            {
                "task": name,
                "bare, ms a step": 1e3 * statistics.median(one for one, _ in pairs) / steps,
                "harness, ms a step": 1e3 * statistics.median(one for _, one in pairs) / steps,
                "ratio": statistics.median(ours / bare for bare, ours in pairs),
            }
        )
    print_table("The harness over a bare loop", rows)
    return [Target(f"The harness on {row['task']}", 1 / row["ratio"], 1 / 1.1) for row in rows]


def spin():
    while True:
        pass


def drift():
    """SGD's time over AdamW's on digits, with every core kept busy during SGD's run or not."""
    rows = []
    for is_loaded in (False, True):
        context = multiprocessing.get_context("spawn")
        load = [
            context.Process(target=spin, daemon=True) for _ in range(is_loaded * os.cpu_count())
        ]

        def end_load(row, load=load):
            if (row["optimizer"], row["epoch"]) == ("sgd", 20):
                for process in load:
                    process.kill()

        for process in load:
            process.start()
        results = compare(["sgd", "adamw"], progress=False, callback=end_load)
        sgd, adamw = (run.records[-1] for run in results.runs)
        rows.append(
            {
                "busy during SGD": is_loaded,
                "by the clock": sgd.seconds / adamw.seconds,
                "as reported": results.seconds("sgd", sgd) / results.seconds("adamw", adamw),
            }
        )
    print_table("SGD's time over AdamW's", rows)


def main():
    drift()
    return overhead()


if __name__ == "__main__":
    main()
