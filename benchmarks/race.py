"""Time solvers to the same answer on one problem."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.measure import interleaved, peak_megabytes, timed
from benchmarks.solvers import KINDS, SOLVERS, is_ours

MAX_NEWTON_CG_STEPS = 300
# The loss must be this near the lowest found.
_MARGIN = {"float32": 1e-4, "float64": 1e-6}
# These stop on the largest gradient entry, as the answer is defined.
_STOP_ON_GRADIENT = ("optax L-BFGS", "SciPy L-BFGS-B", "SciPy BFGS", "SciPy CG", "PyTorch LBFGS")


class Finish(NamedTuple):
    seconds: float
    compile_seconds: float
    megabytes: float
    call: Callable


class _Arrival(NamedTuple):
    call: Callable
    value: np.ndarray
    seconds: float
    compile_seconds: float


def _solver(name, fit):
    solve = SOLVERS[name](
        fit.objective,
        MAX_NEWTON_CG_STEPS if name in [*KINDS["newton_cg"], "trust_region"] else fit.max_steps,
    )
    if fit.is_batch and name.startswith("SciPy"):
        return lambda tolerance: np.stack([solve(fit.start, row, tolerance) for row in fit.data])
    if fit.is_batch:
        solve = jax.jit(jax.vmap(solve, (None, 0, None)))
    return functools.partial(solve, fit.start, fit.data)


def _loosest(reaches, gtol):
    """The loosest power of ten times gtol, within 1e-8 to 1e4, at which a solver arrives."""
    if reaches(gtol):
        looser = itertools.takewhile(reaches, (gtol * 10.0**power for power in range(1, 5)))
        return max([gtol, *looser])
    tighter = [gtol * 10.0**-power for power in range(1, 9)]
    return next(filter(reaches, tighter)) if reaches(tighter[-1]) else None


def _arrive(name, fit, judge):
    """A call that reaches the gradient asked for, its loss, its time and its compile time."""
    solve = _solver(name, fit)
    compile_seconds, _ = timed(lambda: solve(1e30))  # At this tolerance it stops at once.

    @functools.cache
    def run(tolerance):
        seconds, x = timed(lambda: solve(tolerance))
        return *(np.asarray(part)[fit.judged] for part in judge(x, fit.data)), seconds

    def reaches(tolerance):
        return np.abs(run(tolerance)[1]).max() <= fit.gtol

    if is_ours(name) or name in _STOP_ON_GRADIENT:
        tolerance = fit.gtol if reaches(fit.gtol) else None
    else:
        tolerance = _loosest(reaches, fit.gtol)
    if tolerance is None:
        return None
    value, _, seconds = run(tolerance)
    return _Arrival(lambda: solve(tolerance), np.asarray(value), seconds, compile_seconds)


def race(fit, names):
    """The finishes of the solvers that reach the answer.

    At the answer no gradient entry exceeds `fit.gtol`, and the loss is within a margin (relative,
    above 1) of the lowest that any of them found. A solver with another kind of stopping rule
    runs at the loosest power of ten that takes it there.
    """
    judge = jax.value_and_grad(fit.objective)
    judge = jax.jit(jax.vmap(judge) if fit.is_batch else judge)
    arrived = {name: run for name in names if (run := _arrive(name, fit, judge))}
    if not arrived:
        return {}
    lowest = np.min([run.value for run in arrived.values()], 0)
    bound = lowest + _MARGIN[fit.start.dtype.name] * np.maximum(1, abs(lowest))
    arrived = {name: run for name, run in arrived.items() if np.all(run.value <= bound)}
    # What takes over a second is timed once.
    quick = {name: run.call for name, run in arrived.items() if run.seconds < 1}
    medians = interleaved(quick, rounds=5, turn=0.02)
    return {
        name: Finish(
            medians.get(name, run.seconds),
            run.compile_seconds,
            peak_megabytes(run.call) if name in quick else np.nan,
            run.call,
        )
        for name, run in arrived.items()
    }
