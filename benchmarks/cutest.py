"""How many CUTEst problems each method solves, in float64 with default settings.

Solved means that no gradient entry exceeds 1e-6, and that the loss is within 1e-6 (relative,
above 1) of the lowest known. Our methods then run again with default stopping. A claim of
convergence there is false if SciPy, started at that point, lowers the loss by more than the same.
"""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
from tqdm import tqdm

import jaxopt_book as jb
from benchmarks import cutest_problems
from benchmarks.cutest_lowest import LOWEST
from benchmarks.measure import print_table
from benchmarks.solvers import SOLVERS

GTOL, MAX_STEPS = 1e-6, 2000
OURS = ["newton", "trust_region", "newton_cg", "bfgs", "lbfgs", "ssbroyden", "conjugate_gradient"]
PEERS = [
    "optax L-BFGS",
    *(f"SciPy {method}" for method in ("trust-exact", "trust-ncg", "BFGS", "L-BFGS-B", "CG")),
    *(f"Optimistix {name}" for name in ("BFGS", "NonlinearCG")),
]


def margin(value):
    return 1e-6 * max(1, abs(value))


def default_claim(optimizer, objective, start, data):
    """Whether default stopping claims convergence, and whether that is false."""
    result = jb.minimize(objective, start, optimizer, args=(data,), max_steps=MAX_STEPS)
    if not result.converged:
        return False, False
    polished = SOLVERS["SciPy trust-exact"](objective, 200)(result.params, data, 1e-12)
    return True, bool(objective(jnp.asarray(polished), data) < result.value - margin(result.value))


def outcomes(name, methods, with_claims):
    """For each method: whether it solves the problem, claims so by default, and does so falsely."""
    jax.config.update("jax_enable_x64", True)
    objective, start, data, *_ = cutest_problems.load(name)
    judge, lowest, found = jax.jit(jax.value_and_grad(objective)), LOWEST[name], {}
    for method in methods:
        tolerance = 1e-14 if "Optimistix" in method else GTOL  # It has no gradient test.
        value, grad = judge(SOLVERS[method](objective, MAX_STEPS)(start, data, tolerance), data)
        is_solved = bool(jnp.abs(grad).max() <= GTOL and float(value) <= lowest + margin(lowest))
        claim = False, False
        if with_claims and method in OURS:
            claim = default_claim(getattr(jb, method)(), objective, start, data)
        found[method] = is_solved, *claim
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=LOWEST, default=list(LOWEST))
    parser.add_argument("--methods", nargs="+", default=[*OURS, *PEERS])
    parser.add_argument("--claims", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    work = functools.partial(outcomes, methods=options.methods, with_claims=options.claims)
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        results = tqdm(pool.map(work, options.problems), total=len(options.problems))
        found = dict(zip(options.problems, results))

    def names(method, column, answer=True):
        return [name for name, outcome in found.items() if outcome[method][column] == answer]

    rows = []
    for method in options.methods:
        row = {"method": method, "solved": len(names(method, 0))}
        if options.claims and method in OURS:
            row["converged by default"] = len(names(method, 1))
            row["falsely"] = " ".join(names(method, 2))
        rows.append(row | {"failed": " ".join(names(method, 0, False))})
    print_table(f"{len(found)} CUTEst problems", rows)


if __name__ == "__main__":
    main()
