"""From the arguments of `update` to the problem that a method is to step on.

A method sees the incoming update, the gradient and the point, and goes by those alone. Where the
update is not the gradient, a leaf that arrives as zero is frozen, and a difference that is a
multiple of the parameters is weight decay. Any other change, such as clipping, shapes the step
but not the loss by which it is judged.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.briefing import Briefing
from jaxopt_book.compose.masks import cut_holes
from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import (
    from_real,
    rounded_like,
    rounding_unit,
    to_real,
    working_dtype,
)
from jaxopt_book.objectives.feasible import Face, only
from jaxopt_book.objectives.objective import pytree_of
from jaxopt_book.parts.derivatives.modes import value_and_grad
from jaxopt_book.parts.steps.problem import Problem, Trial

MIXED_GRADIENT = (
    "A link that mixes parameters into the gradient, such as optax.add_decayed_weights, comes "
    "before a method that judges its steps on the objective, so the two would disagree. Remove "
    "that link, and add any penalty to the loss instead."
)
# Two vectors are multiples of each other if this much of one, or less, is left over.
_MISFIT = 1e-2
# Two computations of one gradient may differ by so many units of rounding.
_SAME_GRADIENT = 100


class Reading(NamedTuple):
    """A problem as earlier links have changed it.

    Attributes:
        problem: With frozen leaves held fixed, and the penalty that the weight decay stands for.
        original: The problem of `value_fn` itself.
        free: For each leaf, whether it may move. None if no link has changed anything.
        decay: The rate of weight decay, or 0. None if no link can have added any.
        penalty: The L1 penalty at the point, which both problems include. None if there is none.
    """

    problem: Problem
    original: Problem
    free: Any = None
    decay: jax.Array | None = None
    penalty: jax.Array | None = None

    def without_frozen(self, step: Any) -> Any:
        return step if self.free is None else only(self.free, step)

    def as_reported(self, trial: Trial) -> Trial:
        """The trial with the loss and gradient of `value_fn`, which users read from the state."""
        if self.free is not None:
            step, is_changed = self.without_frozen(trial.step), ~_all(self.free)
            if self.decay is not None:
                is_changed |= self.decay > 0
            trial = trees.when(is_changed, lambda: self.original.try_step(step), trial)
        if self.penalty is None:
            return trial
        slopes = self.original.face.slopes  # type: ignore[union-attr]
        value = trial.value - self.penalty - trees.dot(slopes, trial.step)
        return trial._replace(value=value, grad=trees.sub(trial.grad, slopes))


@pytree_of("briefing", "updates", "params", "value", "grad", "model")
@dataclasses.dataclass(frozen=True)
class Incoming:
    """The arguments of one `update`. `value` and `grad` are None if they were not given.

    `kind` says whether `updates` is the "gradient" itself, may have been "changed" by earlier
    links, or is a "step". `model` is the local model that the last step handed on, if any.
    """

    briefing: Briefing
    updates: optax.Updates
    params: optax.Params
    value: Any
    grad: Any
    kind: str
    model: Any = None

    def read(self) -> Reading:
        reading, whole = self._read_without_bounds(), self.briefing.face
        if whole is None:
            return reading
        x, penalty = reading.problem.x, None
        own = Face(*(None if part is None else cut_holes(part, self.params) for part in whole))
        face = Face(*to_real(own._replace(free=None), trees.dtype(x)))._replace(free=own.free)
        if face.slopes is not None:
            penalty = whole.penalized(trees.zero_like(x), self.briefing.params)
        moving = face._replace(grad=reading.without_frozen(face.grad))
        return reading._replace(
            problem=_bounded(reading.problem, moving, penalty),
            original=_bounded(reading.original, face, penalty),
            penalty=penalty,
        )

    def _read_without_bounds(self) -> Reading:
        problem, briefing = self._problem(), self.briefing
        if self.kind != "changed" and not any(briefing.frozen):
            return Reading(problem, problem)
        free = jax.tree.map(lambda _: jnp.bool_(True), problem.x)
        if any(briefing.frozen):
            frozen = jax.tree.unflatten(jax.tree.structure(briefing.params), briefing.frozen)
            free = jax.tree.map(jnp.logical_not, cut_holes(frozen, self.params))
        decay, rates = None, jax.tree.map(lambda _: 0.0, free)
        if self.kind == "changed":
            free, decay, rates = _read_changes(problem, free)
        return Reading(
            _changed(problem, free, rates, briefing.objective.mode), problem, free, decay
        )

    def _problem(self) -> Problem:
        params, briefing = self.params, self.briefing
        real = functools.partial(to_real, dtype=working_dtype(params))
        objective = briefing.objective.of(lambda x: briefing.whole(from_real(x, params)))
        x = real(params)
        # Tracing the gradient takes time, and a method with a local model does without it.
        gradient = functools.cache(lambda: value_and_grad(objective, x, objective.mode))
        value, rhs = self.value, real(self.updates)
        if self.kind == "gradient" or self.grad is not None:
            grad = rhs if self.kind == "gradient" else real(self.grad)
            value = objective(x) if value is None else value
        else:
            own_value, grad = gradient()(x)
            value = own_value if value is None else value
        return Problem(
            objective=objective,
            evaluate=lambda x: gradient()(x),
            x=x,
            value=real(value),
            grad=grad,
            rhs=rhs,
            eps=max(
                rounding_unit(params), float(jnp.finfo(jax.eval_shape(objective, x).dtype).eps)
            ),
            rounded=functools.partial(rounded_like, like=params),
            model=self.model,
        )


def _bounded(problem: Problem, face: Face, penalty: jax.Array | None) -> Problem:
    """The problem with its bounds, and with the gradient that links were not shown."""

    def evaluate(x: Any) -> tuple[jax.Array, Any]:
        value, grad = problem.evaluate(x)
        if penalty is not None:
            value = face.penalized(value.astype(penalty.dtype) + penalty, trees.sub(x, problem.x))
        return value, face.with_slopes(grad)

    grad = jax.tree.map(jnp.where, face.free, problem.grad, face.tamed(problem.x, face.grad))
    return dataclasses.replace(problem, evaluate=evaluate, grad=grad, face=face)


def _all(flags: Any) -> jax.Array:
    return jnp.stack(jax.tree.leaves(flags)).all()


def _multiple(tree: Any, of: Any) -> jax.Array:
    """The positive factor that turns `of` into the tree, or 0 if there is none."""
    unit = trees.positive_or(trees.largest(of), 1)
    direction = trees.scale(1 / unit, of)
    factor = trees.dot(tree, direction) / trees.dot(direction, direction)
    misfit = trees.largest(trees.add_scale(tree, -factor, direction))
    return jnp.where(
        misfit <= _MISFIT * trees.largest(tree), trees.positive_or(factor / unit, 0), 0
    )


def _read_changes(problem: Problem, free: Any) -> tuple[Any, jax.Array, Any]:
    """Which leaves are free, the rate of weight decay, and that rate or 0 for each leaf."""
    difference, peaks = trees.sub(problem.rhs, problem.grad), trees.leafwise(trees.largest)
    differs = jax.tree.map(
        lambda change, slope: change > _SAME_GRADIENT * problem.eps * slope,
        peaks(difference),
        peaks(problem.grad),
    )
    is_gradient = _all(jax.tree.map(jnp.logical_not, differs))
    free = jax.tree.map(
        lambda is_free, peak: is_free & (is_gradient | (peak != 0)), free, peaks(problem.rhs)
    )
    decayed = jax.tree.map(jnp.logical_and, free, differs)
    decay = _multiple(only(decayed, difference), of=only(decayed, problem.x))
    return free, decay, jax.tree.map(lambda is_decayed: jnp.where(is_decayed, decay, 0), decayed)


def _changed(problem: Problem, free: Any, rates: Any, mode: Any) -> Problem:
    """The problem with frozen leaves held fixed, plus rate |leaf|² / 2 for each of the others."""
    start, leafwise = problem.x, jax.tree.map

    def held(x: Any) -> Any:
        return leafwise(jnp.where, free, x, start)

    def penalty(x: Any) -> Any:
        # A spring holds each frozen leaf, which keeps the curvature matrix regular.
        def residual(is_free: Any, rate: Any, leaf: jax.Array, first: jax.Array) -> jax.Array:
            rate = jnp.asarray(rate, leaf.dtype)
            root = jnp.where(rate > 0, jnp.sqrt(trees.positive_or(rate, 1)), 0)  # 0 has no slope.
            return jnp.where(is_free, root * leaf, leaf - first)

        return leafwise(residual, free, rates, x, start)

    objective = problem.objective.of(held).plus_squares(penalty)
    pull = leafwise(lambda rate, leaf: jnp.asarray(rate, leaf.dtype) * leaf, rates, start)
    return dataclasses.replace(
        problem,
        objective=objective,
        evaluate=value_and_grad(objective, start, mode),
        value=problem.value + trees.dot(pull, start) / 2,
        grad=only(free, trees.add(problem.grad, pull)),
        rhs=only(free, problem.rhs),
    )


def refuse_weight_decay(reading: Reading) -> None:
    """For a link whose search comes later, and could not know of the penalty."""
    if reading.decay is None:
        return

    def refuse(is_decayed: Any) -> None:
        if is_decayed:
            raise ValueError(MIXED_GRADIENT)

    # In one dimension, clipping is a multiple of the parameters too.
    is_decayed = (reading.decay > 0) & (_multiple(reading.original.rhs, reading.original.grad) == 0)
    report: Callable = functools.partial(jax.debug.callback, refuse, is_decayed)
    trees.when(is_decayed, report, None)
