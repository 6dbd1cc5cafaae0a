"""A strong Wolfe line search that keeps working where differences of the loss are rounding."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopt_book.core import trees
from jaxopt_book.core.status import StepStatus, first_of
from jaxopt_book.objectives.feasible import anywhere, first_bound, only
from jaxopt_book.parts.steps.problem import Problem, Trial, not_differentiable

SUFFICIENT_DECREASE = 1e-4


class Search(NamedTuple):
    trial: Trial
    step_size: jax.Array
    evaluations: jax.Array
    status: jax.Array


class _Bracket(NamedTuple):
    """Each end is (step size, change in loss, slope), in units where the slope at 0 is -1."""

    low: jax.Array  # Lowers the loss and slopes down.
    high: jax.Array  # Lies beyond a minimum. Its step size is infinite until one is found.
    best: jax.Array
    next_size: jax.Array
    is_interpolated: jax.Array
    is_last: jax.Array


def wolfe_search(
    problem: Problem,
    direction: Any,
    curvature: ArrayLike = 0.9,
    max_evaluations: ArrayLike = 40,
    interpolate: bool = False,
) -> Search:
    """Search along `direction`, trying step size 1 first. Within bounds, along its projection.

    Args:
        problem: The objective and the current point.
        direction: If it does not point downhill, the step is rejected.
        curvature: Accept once the slope's magnitude has fallen to this fraction.
        max_evaluations: After this many, settle for the best point seen, or for no step.
        interpolate: Insist on an interpolated point, which is exact on a quadratic.
    """
    reach = None
    if problem.face is not None:
        reach = problem.face.reach(problem.x, direction)
        direction = only(jax.tree.map(lambda room: room > 0, reach), direction)
    descent, eps = -trees.dot(problem.grad, direction), problem.eps
    curvature = jnp.maximum(jnp.asarray(curvature, descent.dtype), 100 * eps)

    def probe(carry: tuple[Search, _Bracket]) -> tuple[Search, _Bracket]:
        search, bracket = carry
        size, count = bracket.next_size, search.evaluations + 1
        trial = problem.try_step(trees.scale(size, direction))
        if reach is None:
            slope = trees.dot(trial.grad, direction) / descent
            by_slopes, promised = size * (slope - 1) / 2 * descent, size
        else:
            moving = only(jax.tree.map(lambda room: room > size, reach), direction)
            slope = trees.dot(trial.grad, moving) / descent
            linear = trees.dot(problem.grad, trial.step)
            by_slopes, promised = (
                (linear + trees.dot(trial.grad, trial.step)) / 2,
                -linear / descent,
            )
        change = problem.change(trial, by_slopes) / descent
        point = jnp.stack([size, change, slope])

        falls = jnp.isfinite(change + slope) & (change <= -SUFFICIENT_DECREASE * promised)
        is_flat = jnp.abs(slope) <= (
            jnp.where(bracket.is_interpolated, curvature, eps**0.5) if interpolate else curvature
        )
        if reach is not None:  # The slope jumps at each bound, so it may never be near zero.
            falls &= change < 0
            is_flat |= anywhere(jax.tree.map(jnp.not_equal, moving, direction)) & (
                slope >= -curvature
            )

        def go_on() -> tuple[jax.Array, _Bracket]:
            moved = trees.largest(trial.step) > 0
            noise = 4 * eps * jnp.abs(problem.value) / descent
            status = first_of(
                (bracket.is_last & moved, StepStatus.INEXACT),
                (bracket.is_last, StepStatus.REJECTED),
            )
            is_spent = count + 1 >= max_evaluations
            new = _narrowed(bracket, point, falls, moved, is_spent, count, noise, eps)
            return status, new if reach is None else _stopping_at(first_bound(reach), new)

        accepted = jnp.int32(StepStatus.ACCEPTED), bracket
        status, bracket = trees.when(~(falls & is_flat), go_on, accepted)
        return Search(trial, size, count, status), bracket

    zero = jnp.zeros_like(descent)
    origin = jnp.array([0, 0, -1], zero.dtype)
    unknown = jnp.array([jnp.inf, jnp.nan, jnp.nan], zero.dtype)
    status = first_of(
        (~(jnp.isfinite(descent) & jnp.isfinite(problem.value)), StepStatus.NON_FINITE),
        (descent <= 0, StepStatus.REJECTED),
    )
    start = (
        Search(problem.stay(), zero, jnp.int32(0), status),
        _Bracket(origin, unknown, origin, zero + 1, jnp.bool_(False), jnp.bool_(False)),
    )
    search, _ = jax.lax.while_loop(
        lambda carry: carry[0].status == StepStatus.RUNNING, probe, start
    )
    return search._replace(trial=not_differentiable(search.trial))


def _narrowed(
    bracket: _Bracket,
    point: jax.Array,
    falls: jax.Array,
    moved: jax.Array,
    is_spent: jax.Array,
    count: jax.Array,
    noise: jax.Array,
    eps: float,
) -> _Bracket:
    """The bracket with one more point, which was not good enough to accept."""
    (low, high, best, *_), (_, change, slope) = bracket, point
    is_low = falls & (slope < 0) & (change <= low[1] + noise)
    other = jnp.where(jnp.isinf(high[0]) & is_low, low, jnp.where(is_low, high, point))
    low, high = jnp.where(is_low, point, low), jnp.where(is_low, high, point)
    best = jnp.where(falls & (change < best[1] + noise), point, best)
    size, is_interpolated = _next_size(low, other, count, noise)
    is_resolved = (high[0] - low[0] <= 16 * eps * low[0]) | (
        jnp.isfinite(high[0]) & ~moved & (high[0] <= 4 * low[0])
    )
    gives_up = is_resolved | is_spent
    # Evaluating the best point again saves carrying a second gradient through the loop.
    return _Bracket(low, high, best, jnp.where(gives_up, best[0], size), is_interpolated, gives_up)


def _stopping_at(bound: jax.Array, bracket: _Bracket) -> _Bracket:
    """Try the first bound before any shorter step, or the parameter would only creep up to it."""
    is_passed = (
        (bracket.next_size < bound) & (bound < bracket.high[0]) & (bracket.high[0] < jnp.inf)
    )
    return bracket._replace(
        next_size=jnp.where(is_passed & ~bracket.is_last, bound, bracket.next_size)
    )


def _next_size(
    low: jax.Array, other: jax.Array, count: jax.Array, noise: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The next trial, and whether it is the model's own minimum.

    `other` is the far end of the bracket or, while there is none, the point before `low`.
    """
    width = other[0] - low[0]
    # The cubic through both points, in t from 0 at `low` to 1 at `other`.
    rise, start, end = other[1] - low[1], low[2] * width, other[2] * width
    rise = jnp.where(jnp.abs(rise - (start + end) / 2) <= noise, (start + end) / 2, rise)
    square, cube = 3 * rise - 2 * start - end, start + end - 2 * rise
    root = jnp.sqrt(square * square - 3 * cube * start)
    cubic = -start / (square + root)
    quadratic = -start / (2 * (rise - start))
    # A cubic follows a steep wall badly, and a parabola recoils too far: take their middle.
    inside = jnp.where((rise > 0) & (quadratic < cubic), jnp.sqrt(quadratic * cubic), cubic)
    inside = jnp.where(jnp.isfinite(inside), inside, jnp.where(low[0] > 0, 0.3, 0.01))
    margin = jnp.where(count % 3 == 0, 0.2, 1e-3)  # Every third trial must shrink the bracket.
    bounded = jnp.clip(inside, jnp.where(low[0] > 0, margin, 1e-3), 1 - margin)
    # With no bracket yet, go to where the slope would reach zero, and faster if it does not rise.
    beyond = jnp.where(low[2] > other[2], start / (start - end) * width, jnp.inf)
    growth = jnp.clip(
        beyond,
        jnp.where(count > 2, 1, 1e-3) * low[0],
        jnp.where(jnp.isfinite(beyond), 10, 4 * count.astype(low.dtype)) * low[0],
    )
    return (
        low[0] + jnp.where(width > 0, bounded * width, growth),
        jnp.where(width > 0, bounded == inside, growth == beyond),
    )
