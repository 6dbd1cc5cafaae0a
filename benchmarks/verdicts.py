"""Is `converged` true when, and only when, the answer is right? Default stopping throughout.

An end point's error is its distance in standard errors from the minimum that SciPy finds in
float64, measured by the loss. Up to 0.03 it is right, and from 0.5 it is wrong. A claim at a
wrong point is false if SciPy, started there, gets that much lower; else it is another minimum.
"""

import argparse
import contextlib
import functools
import itertools
import multiprocessing
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import scipy.optimize

import jaxopt_book as jb
from benchmarks.measure import print_table
from benchmarks.verdict_problems import BOUNDED, FAMILIES, FITS

RIGHT, WRONG = 0.03, 0.5
DENSE = ["levenberg_marquardt", "newton", "saddle_free_newton", "bfgs", "ssbroyden"]
MATRIX_FREE = ["trust_region", "newton_cg", "lbfgs", "conjugate_gradient", "steepest_descent"]
METHODS = ["default", *DENSE, *MATRIX_FREE, "hessian_free", "adam"]
DTYPES = ["float32", "float64"]
# Dense methods take minutes for a family above this size.
_MOST_DENSE = 256


@contextlib.contextmanager
def precision(dtype):
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", dtype == "float64")
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


class Reference:
    """A family's draws, with data that float32 holds exactly, and their minima in float64."""

    def __init__(self, family, seeds):
        self.objective = family.objective
        self._both = jax.jit(jax.value_and_grad(self.objective))
        self._hessian = jax.jit(jax.hessian(self.objective))
        with precision("float64"), jax.default_device(jax.devices("cpu")[0]):
            draws = [family.draw(np.random.default_rng(seed)) for seed in seeds]
        self.draws = [
            draw._replace(data=_held(draw.data), start=_held(draw.start), bounds=_held(draw.bounds))
            for draw in draws
        ]
        self.lowest = [self.lowest_from(draw.truth, draw) for draw in self.draws]

    def _on_cpu(self, function, x, draw):
        with precision("float64"), jax.default_device(jax.devices("cpu")[0]):
            return jax.device_get(function(np.asarray(x, float), draw.data))

    def lowest_from(self, x, draw):
        """With a few bounds, the lowest of the minima that hold each subset of them, if inside."""
        x = np.asarray(x, float)
        if draw.bounds is None or x.size > _MOST_DENSE:
            return self._minimum(x, draw, np.ones(x.size, bool))[0]
        lower, upper = draw.bounds
        edges, found = np.where(np.isfinite(lower), lower, upper), []
        for is_held in itertools.product(*([False, True][: 1 + np.isfinite(e)] for e in edges)):
            value, end = self._minimum(np.where(is_held, edges, x), draw, ~np.array(is_held))
            found += [value] * bool(np.all((lower <= end) & (end <= upper)))
        return min(found)

    def _minimum(self, x, draw, free):
        """SciPy works on parameters in units of the curvature at the truth, where that is small."""
        units, options = 1.0, {"maxiter": 5000, "gtol": 1e-9}
        if is_small := x.size <= _MOST_DENSE:
            diagonal = abs(self._on_cpu(self._hessian, draw.truth, draw).diagonal())
            units = np.sqrt(draw.unit / diagonal) * free

        def both(z):
            value, grad = self._on_cpu(self._both, x + units * z, draw)
            return np.nan_to_num(value / draw.unit, nan=np.inf), units * grad / draw.unit

        def hessian(z):
            matrix = self._on_cpu(self._hessian, x + units * z, draw)
            return np.nan_to_num(np.outer(units, units) * matrix / draw.unit) + np.diag(~free)

        settings = {"method": "trust-exact", "hess": hessian, "options": options}
        if not is_small:
            settings = {"method": "L-BFGS-B", "options": options | {"ftol": 0}}
            settings["bounds"] = draw.bounds and scipy.optimize.Bounds(
                *(b - x for b in draw.bounds)
            )
        with warnings.catch_warnings(action="ignore"):
            found = scipy.optimize.minimize(both, 0 * x, jac=True, **settings)
        return draw.unit * found.fun, x + units * found.x

    def error(self, x, draw, lowest):
        rise = self._on_cpu(self._both, x, draw)[0] - lowest
        return np.sqrt(max(rise, 0) / draw.unit) if np.isfinite(rise) else np.inf


def _held(tree):
    return jax.tree.map(lambda array: np.float64(np.float32(array)), tree)


def tally(reference, method, dtype):
    """Counts of runs: right, solved (right and converged), and false (converged, but wrong)."""
    counts = Counter(runs=len(reference.draws))
    for draw, lowest in zip(reference.draws, reference.lowest):
        optimizer = None if method == "default" else getattr(jb, method)()
        with precision(dtype):
            start, data = jax.tree.map(lambda a: a.astype(dtype), (draw.start, draw.data))
            result = jb.minimize(
                reference.objective, start, optimizer, args=(data,), bounds=draw.bounds
            )
            x, claims = np.asarray(result.params), bool(result.converged)
        error = reference.error(x, draw, lowest)
        counts["right"] += error <= RIGHT
        counts["solved"] += claims and error <= RIGHT
        counts["between"] += claims and RIGHT < error < WRONG
        if claims and error >= WRONG:
            counts["false"] += reference.error(x, draw, reference.lowest_from(x, draw)) >= WRONG
    return counts


def family_tallies(name, seeds, methods, dtypes):
    reference = Reference((FAMILIES | BOUNDED)[name], seeds)
    is_large = reference.draws[0].start.size > _MOST_DENSE
    found = {
        (name, method, dtype): tally(reference, method, dtype)
        for method in methods
        for dtype in dtypes
        if not (is_large and method in DENSE)
    }
    jax.clear_caches()
    return found


def summary(tallies):
    counts = sum(tallies, Counter())
    return {
        "runs": counts["runs"],
        "right": counts["right"],
        "solved": counts["solved"],
        "right but not converged": counts["right"] - counts["solved"],
        "converged between": counts["between"],
        "false converged": counts["false"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES | BOUNDED)
    parser.add_argument("--bounded", action="store_true", help="the families with bounds")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    work = functools.partial(
        family_tallies, seeds=seeds, methods=options.methods, dtypes=options.dtypes
    )
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        parts = pool.map(work, options.families or (BOUNDED if options.bounded else FAMILIES))
        found = {key: counts for part in parts for key, counts in part.items()}

    def rows(label, keep=lambda name, method, dtype: True):
        groups = {}
        for key, counts in found.items():
            if keep(*key):
                groups.setdefault(tuple(label(*key).items()), []).append(counts)
        return [dict(labels) | summary(tallies) for labels, tallies in groups.items()]

    everything = rows(
        lambda name, method, dtype: {"family": name, "method": method, "dtype": dtype}
    )
    misjudged = [r for r in everything if r["false converged"] or r["right but not converged"]]
    print_table("Where a verdict was wrong", misjudged)
    print_table("By method", rows(lambda _, method, dtype: {"method": method, "dtype": dtype}))
    print_table(
        "The default method",
        rows(
            lambda name, _, dtype: {
                "kind": "fit" if name.removeprefix("bounded ") in FITS else "plain",
                "family": name,
                "dtype": dtype,
            },
            keep=lambda _, method, __: method == "default",
        ),
    )


if __name__ == "__main__":
    main()
