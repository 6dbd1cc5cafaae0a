"""Whether a point is the answer.

A Newton step predicts how far the loss can still fall, whatever the parameters' origin, units or
mixing. Gradients a few units of rounding away show how large a fall rounding alone would predict.
The point has converged if the first is within a small multiple of the second.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core import trees
from jaxopt_book.drivers.newton_step import NewtonStep, newton_step
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.objectives.feasible import OnFace
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.modes import value_and_grad
from jaxopt_book.parts.linear.eigenbasis import irregular

# The neighbours lie up to so many units of rounding away, in each parameter.
_NEIGHBOURS, _REACH = 4, 4
# The small multiple.
_MARGIN = 4
# When a run has ended, a fall that float32 could not show is no failure in float64 either.
_NEGLIGIBLE = float(np.finfo(np.float32).eps)
# To find a NaN just beyond the point, go downhill by this share of each parameter's size.
_AHEAD = 1e-3
# A saddle is confirmed by a step that should lower the loss by this share of it.
_DIP = 1e-3
# A drift is no symmetry if it raises the start's loss so many times over, and a loss is not zero
# if it is so many times its rounding.
_RUNAWAY = 100


class Verdict(NamedTuple):
    """What the test found at one point.

    Attributes:
        remaining: The fall in loss that a Newton step predicts.
        excess: That fall over what the rounding of parameters and gradient allows.
        is_exact: It is within what they allow.
        passes: It is exact, or too small to show in the loss.
        is_saddle: The loss curves down in some direction, and is lower there.
        is_singular: It is flat to rounding in some direction.
        ran_away: The run has followed a valley or plateau to where it is flat to rounding.
        underflows: The loss is so small that the dtype cannot hold its last digits.
        nan_leaf: The number of a leaf whose gradient is not finite here or just downhill, or -1.
        is_no_root: The residuals were to vanish, and the point is a minimum where they do not.
    """

    remaining: jax.Array
    excess: jax.Array
    is_exact: jax.Array
    passes: jax.Array
    is_saddle: jax.Array
    is_singular: jax.Array
    ran_away: jax.Array
    underflows: jax.Array
    nan_leaf: jax.Array
    is_no_root: jax.Array


def no_verdict(dtype: Any) -> Verdict:
    unknown, no = jnp.full([], jnp.inf, dtype), jnp.bool_(False)
    return Verdict(unknown, unknown, no, no, no, no, no, no, jnp.int32(-1), no)


class _Visit(NamedTuple):
    """How another point differs from the one that is judged."""

    loss: jax.Array
    curvature: jax.Array  # The fall on the way back from there.
    slope: jax.Array  # Along the Newton step.
    nan_leaf: jax.Array


class Case(NamedTuple):
    """What a verdict is passed on.

    Attributes:
        unknowns: Its `params` are the point.
        value: The loss there.
        start: Where the run began.
        start_value: The loss there.
        most_products: For a large problem. None asks only for a first look.
        is_thorough: False leaves out the code that only odd points need.
    """

    unknowns: Unknowns
    value: jax.Array
    start: Any
    start_value: jax.Array
    most_products: jax.Array | None
    is_thorough: bool


def judge(
    loss: Structure | OnFace, case: Case, free: list | None = None
) -> tuple[Verdict, jax.Array, list]:
    """The verdict, whether it stands, and the Newton step. `free` is 0 for unknowns on a bound."""
    unknowns, value, start, start_value, most_products, is_thorough = case
    objective, x, first = loss.of(unknowns.whole), unknowns.of(unknowns.params), unknowns.of(start)
    info = jnp.finfo(value.dtype)
    loss_eps, tiny = float(info.eps), float(info.tiny)
    eps = max(loss_eps, *(float(jnp.finfo(leaf.dtype).eps) for leaf in unknowns.leaves_of(start)))
    # The loss is brought near 1, so that its derivatives neither underflow nor overflow.
    level = jnp.maximum(abs(value), jnp.minimum(loss_eps**2 * abs(start_value), 1))
    level = jnp.clip(level.astype(trees.dtype(x)), tiny**0.5, tiny**-0.5)
    zoom = 1 / trees.power_of_two(jnp.sqrt(level))
    evaluate = value_and_grad(
        lambda x: objective(x).astype(zoom.dtype) * (zoom * zoom), x, loss.mode
    )
    here, grad = evaluate(x)
    newton, stands = newton_step(
        objective, zoom, x, grad, lambda x: evaluate(x)[1], first, eps, most_products, is_thorough
    )
    sizes = jax.tree.map(lambda now, then: jnp.maximum(abs(now), abs(then)), x, first)
    room = sizes
    if free is not None:  # A projection can leave a parameter near zero that does not tend there.
        room = jax.tree.map(_size_on_its_way, x, newton.step, sizes)
    fall, stays = _prediction(newton, grad, unknowns.spacing(trees.scale(_REACH, room)))

    visits = _visits(evaluate, unknowns, x, here, grad, newton, first, sizes, free)
    roughness, curvature, slope = (
        trees.positive_or(abs(seen[:_NEIGHBOURS]), 0).max() for seen in visits[:3]
    )
    # At a kink the slope jumps but the loss does not, and that is no rounding.
    allowed = _MARGIN * (curvature + jnp.fmin(slope * (slope / fall) / 4, roughness))
    # A constant added to the loss coarsens it, but must not make a wrong point pass.
    descent = abs(start_value - value).astype(zoom.dtype) * zoom * zoom
    variable = jnp.minimum(abs(here), descent + curvature / eps**2)
    unseen = max(_MARGIN * loss_eps, _NEGLIGIBLE) * variable
    # Cancellation inside the loss can make it far rougher than its last digit.
    unseen += jnp.maximum(roughness - _MARGIN * loss_eps * abs(here), 0)

    # A flat direction hides nothing if it is a symmetry, or if the residuals are zero already.
    ran_away = newton.is_singular & (visits.loss[-1] > _RUNAWAY * (descent + abs(here)))
    ran_away |= newton.lost_rank & (here > _RUNAWAY * curvature) & (here > eps**2 * descent)
    is_saddle = visits.loss[-2] < -(_DIP * abs(here) / 2 + allowed + unseen)
    is_exact, can_pass = (fall <= allowed) | stays, ~(ran_away | is_saddle)
    verdict = Verdict(
        remaining=jnp.fmin(fall / zoom / zoom, jnp.inf),  # Not NaN, which jax_debug_nans reports.
        excess=jnp.fmin(fall / allowed, jnp.inf),
        is_exact=is_exact & can_pass,
        passes=(is_exact | (fall <= allowed + unseen)) & can_pass,
        is_saddle=is_saddle,
        is_singular=newton.is_singular,
        ran_away=ran_away,
        underflows=abs(start_value) < tiny / loss_eps**2,
        nan_leaf=visits.nan_leaf[:-2].max(),
        is_no_root=jnp.bool_(False),
    )
    return verdict, stands, newton.step


def _size_on_its_way(x: jax.Array, step: jax.Array, size: jax.Array) -> jax.Array:
    return jnp.where(jnp.sign(x) * step > 0, abs(x), size)


def _prediction(newton: NewtonStep, grad: list, room: list) -> tuple[jax.Array, jax.Array]:
    """The fall, and whether the step moves no parameter by more than its `room`.

    A parameter that tends to zero never comes within its own rounding, only within its start's.
    """
    # Moving one parameter alone gains no more than moving all, which a singular B could hide.
    alone = jax.tree.map(lambda g, scale: jnp.where(g == 0, 0, g / scale), grad, newton.scales)
    fall = jnp.maximum(-trees.dot(newton.step, grad), trees.largest(alone) ** 2) / 2
    fall = jnp.where(trees.all_finite(newton.scales), fall, jnp.nan)
    fall = jnp.where(trees.largest(grad) == 0, 0, fall)
    overshoots = [
        jnp.where(jnp.fmax(abs(step), abs(own) / scale) <= most, 0.0, 1.0)
        for step, own, scale, most in zip(newton.step, alone, newton.scales, room)
    ]
    return fall, (trees.largest(overshoots) == 0) & jnp.isfinite(fall)


def _visits(
    evaluate: Callable,
    unknowns: Unknowns,
    x: list,
    value: jax.Array,
    grad: list,
    newton: NewtonStep,
    start: list,
    sizes: list,
    free: list | None,
) -> _Visit:
    """Of the neighbours, a point just downhill, one off a saddle, and the start plus the drift.

    One loop takes them all, so that the gradient is compiled once.
    """
    spacing = unknowns.spacing(trees.scale(_REACH, x))
    spacing = spacing if free is None else trees.mul(spacing, free)
    ahead = jax.tree.map(lambda a, g, size: a - _AHEAD * jnp.sign(g) * size, x, grad, sizes)
    dipped = trees.add_scale(x, jnp.sqrt(_DIP * abs(value)), newton.way_down)
    drifted = trees.add(start, newton.drift)

    def visit(number: jax.Array) -> _Visit:
        neighbour = trees.add(x, trees.mul(spacing, irregular(x, number)))
        other = trees.where(
            number == _NEIGHBOURS, ahead, trees.where(number == _NEIGHBOURS + 1, dipped, drifted)
        )
        point = unknowns.rounded(trees.where(number < _NEIGHBOURS, neighbour, other))
        there, new_grad = evaluate(point)
        change = trees.sub(new_grad, grad)
        return _Visit(
            loss=there - value,
            curvature=trees.dot(change, trees.sub(point, x)) / 2,
            slope=trees.dot(change, newton.step),
            nan_leaf=jnp.where(jnp.isfinite(there), unknowns.first_non_finite(new_grad), -1),
        )

    return jax.lax.map(visit, jnp.arange(_NEIGHBOURS + 3))
