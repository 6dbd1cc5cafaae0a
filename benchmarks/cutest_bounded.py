"""Bounded CUTEst problems in float64: how many each method solves, and how soon.

Solved means that no entry of the projected gradient exceeds 1e-6, and that the loss is within 1e-6
(relative, above 1) of the reference. Times are of warm calls, compared on the problems that both
ours and a peer solve. SciPy gets a jitted gradient.
"""

import argparse
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jaxopt_book as jb
from benchmarks import cutest_problems
from benchmarks.cutest import GTOL, MAX_STEPS, margin
from benchmarks.cutest_lowest import BOUNDED
from benchmarks.measure import interleaved, print_table
from benchmarks.solvers import jaxopt

PEERS = ["SciPy", "JAXopt"]
# JAXopt's Cauchy point takes a loop over the parameters, and so minutes on the large problems.
JAXOPT_UP_TO = 200


def scipy_solver(objective, start, bounds):
    both = jax.jit(jax.value_and_grad(objective))

    def value_and_grad(x):
        value, grad = both(x)
        return float(value), np.array(grad)

    options = {"maxiter": MAX_STEPS, "maxfun": 100 * MAX_STEPS, "ftol": 0, "gtol": GTOL}
    limits, first = scipy.optimize.Bounds(*map(np.array, bounds)), np.array(start)
    settings = {"jac": True, "method": "L-BFGS-B", "bounds": limits, "options": options}
    return lambda: scipy.optimize.minimize(value_and_grad, first, **settings).x


def solver(method, objective, start, bounds):
    if method == "SciPy":
        return scipy_solver(objective, start, bounds)

    @jax.jit
    def solve(start, bounds):
        if method == "JAXopt":
            lbfgsb = jaxopt.LBFGSB(objective, maxiter=MAX_STEPS, tol=GTOL, implicit_diff=False)
            return lbfgsb.run(jnp.clip(start, *bounds), bounds).params
        settings = {"bounds": bounds, "gtol": GTOL, "max_steps": MAX_STEPS}
        return jb.minimize(objective, start, getattr(jb, method)(), **settings).params

    return lambda: solve(start, bounds)


def seconds_to_solve(name, methods):
    """For the methods that solve the problem."""
    objective, start, bounds = cutest_problems.load_bounded(name)
    judge, calls = jax.jit(jax.value_and_grad(objective)), {}
    for method in methods:
        if method != "JAXopt" or start.size <= JAXOPT_UP_TO:
            call = solver(method, objective, start, bounds)
            x = np.asarray(call())
            value, grad = jax.device_get(judge(x))
            is_stationary = abs(np.clip(x - grad, *map(np.asarray, bounds)) - x).max() <= GTOL
            if is_stationary and value <= BOUNDED[name] + margin(BOUNDED[name]):
                calls[method] = call
    seconds = interleaved(calls, rounds=3, turn=0.02)
    print(name, {method: f"{1e3 * s:.3g} ms" for method, s in seconds.items()}, flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=BOUNDED, default=list(BOUNDED))
    parser.add_argument("--methods", nargs="+", default=["trust_region", "lbfgs", *PEERS])
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    found = {name: seconds_to_solve(name, options.methods) for name in options.problems}
    rows = []
    for method in options.methods:
        solved = [seconds for seconds in found.values() if method in seconds]
        row = {"method": method, "solved": len(solved)}
        best_peers = [min((s[p] for p in PEERS if p in s), default=None) for s in solved]
        ratios = [peer / s[method] for peer, s in zip(best_peers, solved) if peer]
        if ratios and method not in PEERS:
            row["best peer's time over ours"] = statistics.geometric_mean(ratios)
            row["on problems"] = len(ratios)
        rows.append(row | {"failed": " ".join(n for n, s in found.items() if method not in s)})
    print_table(f"{len(found)} bounded CUTEst problems", rows)


if __name__ == "__main__":
    main()
