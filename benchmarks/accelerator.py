"""The numerical tests and the main comparisons on the device that JAX sees, as one table."""

import argparse
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import jax

from benchmarks import cnn_step, first_order, fit_problems, lbfgs_cost, verdicts
from benchmarks.measure import interleaved, print_table
from benchmarks.race import race
from benchmarks.solvers import is_ours
from benchmarks.to_answer import duel
from benchmarks.verdict_problems import FAMILIES

TESTS = ["tests/core", "tests/drivers", "tests/first_order", "tests/parts", "tests/second_order"]
TESTS += ["tests/compose", "tests/diagnostics", "tests/objectives", "tests/test_properties.py"]
TESTS += [
    "tests/test_stored_states.py",
    "tests/harness/test_layers.py::test_too_small_an_image_is_named",
]
PROCESSES = min(os.cpu_count() or 1, 12)
SEEDS = range(25)
LEAST_SQUARES = ["levenberg_marquardt", "Optimistix LM", "Optimistix GaussNewton", "JAXopt LM"]
GENERAL = ["newton", "bfgs", "lbfgs", "optax L-BFGS", "Optimistix Newton", "Optimistix BFGS"]


def _row(work, peer, seconds, peer_seconds):
    ratio = peer_seconds / seconds
    return {
        "work": work,
        "ours, ms": 1e3 * seconds,
        "peer": peer,
        "peer, ms": 1e3 * peer_seconds,
        "speed-up": ratio,
    }


def steps():
    for tree, shapes in first_order.TREES.items():
        grads = first_order.random_tree(shapes)
        calls = [first_order.jax_step(tx, grads)[0] for tx in first_order.PAIRS["adam"]]
        yield _row(
            f"An `adam` step, {tree}", "optax", *interleaved(dict(enumerate(calls))).values()
        )
    for size, leaves in [(1000, 1), (1_000_000, 20), (20_000_000, 1)]:
        problem = lbfgs_cost.problem(size, leaves)
        calls = {
            n: lbfgs_cost.steps_of(make, *problem)[0] for n, make in lbfgs_cost.METHODS.items()
        }
        seconds = (total / lbfgs_cost.STEPS for total in interleaved(calls, rounds=3).values())
        yield _row(f"An `lbfgs` step, {size:,} parameters in {leaves}", "optax", *seconds)
    for size in (64, 256):
        calls = [cnn_step.harness_step(size)[0], cnn_step.stock_step(*cnn_step.batch_of(size))[0]]
        yield _row(
            f"A CNN step, batch {size}", "stock Flax", *interleaved(dict(enumerate(calls))).values()
        )


def solves():
    with verdicts.precision("float64"):
        for work, fit, names in [
            ("Logistic regression, breast cancer", fit_problems.logistic("breast_cancer"), GENERAL),
            ("15 peaks, 10,000 residuals", fit_problems.peaks(15), LEAST_SQUARES),
            ("1,000 decays under `vmap`", fit_problems.decays(1000), LEAST_SQUARES),
            ("100,000 decays under `vmap`", fit_problems.decays(100_000), LEAST_SQUARES),
        ]:
            found = duel(
                race(fit, names), filter(is_ours, names), [n for n in names if not is_ours(n)]
            )
            yield {"work": f"{work}: `{found['ours']}`"} | {
                key: found.get(key, "") for key in ("ours, ms", "peer", "peer, ms", "speed-up")
            }


def verdict_rows():
    with ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
        jobs = [
            pool.submit(verdicts.family_tallies, name, SEEDS, ["default", "lbfgs"], ["float32"])
            for name in FAMILIES
        ]
        found = {key: counts for job in jobs for key, counts in job.result().items()}
    for method in ("default", "lbfgs"):
        total = sum((counts for key, counts in found.items() if key[1] == method), Counter())
        yield {"method": method} | verdicts.summary([total])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["tests", "verdicts", "speed"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    chosen, status = parser.parse_args().parts, 0
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the device.
    if "tests" in chosen:
        command = ["-m", "pytest", "-q", "--tb=short", "-n", str(PROCESSES), *TESTS]
        status = subprocess.run([sys.executable, *command]).returncode
    if "verdicts" in chosen:
        print_table(f"Verdicts in float32, {len(SEEDS)} seeds a family", list(verdict_rows()))
    if "speed" in chosen:
        print_table(f"Speed on {jax.default_backend()}", [*steps(), *solves()])
    sys.exit(status)


if __name__ == "__main__":
    main()
