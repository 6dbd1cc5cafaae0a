"""A method's step within bounds: solved for the free parameters, and then fitted into the box.

The gradient's signs are a first guess at which parameters are free. One that the step would drive
straight into its bound is held, and the step is solved again. One that is held is let go if the
model says that, after the step, its gradient points inward.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core import trees
from jaxopt_book.objectives.feasible import Face, anywhere, first_bound, only
from jaxopt_book.parts.derivatives.modes import Linear
from jaxopt_book.parts.direction import Direction
from jaxopt_book.parts.steps.gain_ratio import Proposal
from jaxopt_book.parts.steps.problem import Problem

# A parameter is as good as on its bound if this share of the step takes it there.
_NEAR = 1e-3
_MOST_SOLVES, _MOST_CUTS = 5, 6
# A projected step must lower the model by this share of what its slope promises.
_ENOUGH = 0.01

Propose = Callable[[jax.Array, jax.Array], Proposal]
_each = jax.tree.map


class _Round(NamedTuple):
    """The best proposal so far, its free parameters, and the plan for the next solve."""

    proposal: Proposal
    solved_for: Any
    is_clean: jax.Array  # Its step drives no parameter into a bound that is near.
    free: Any
    barred: Any
    goes_on: jax.Array
    solves: jax.Array


def _on_best_face(
    problem: Problem, face: Face, solve: Callable[[Any], Proposal], product: Linear | None
) -> tuple[Proposal, Any]:
    """The proposal of `solve(free)` on the best face found, and that face's free parameters."""
    # A line search may shorten the step, and would then leave a parameter near its bound for good.
    near = 0 if product is None else _NEAR

    def one_round(last: _Round) -> _Round:
        proposal = solve(last.free)
        step = only(last.free, proposal.step)
        blocked = _each(lambda reach: reach <= near, face.reach(problem.x, step))
        is_clean, barred = ~anywhere(blocked), _each(jnp.logical_or, last.barred, blocked)
        free = _each(lambda free, barred: free & ~barred, last.free, barred)
        if product is not None:
            inward = face.pushes_inward(problem.x, trees.add(problem.grad, product(step)))
            free = _each(lambda f, i, b: f | (i & ~b & is_clean), free, inward, barred)
        is_better = ~last.is_clean | (is_clean & (proposal.predicted < last.proposal.predicted))
        best, solved_for = trees.where(
            is_better, (proposal._replace(step=step), last.free), last[:2]
        )
        best = best._replace(iterations=last.proposal.iterations + proposal.iterations)
        goes_on = anywhere(_each(jnp.not_equal, free, last.free)) & (last.solves + 1 < _MOST_SOLVES)
        is_clean |= last.is_clean
        return _Round(best, solved_for, is_clean, free, barred, goes_on, last.solves + 1)

    zero, count = trees.zero_like(problem.x), jnp.int32(0)
    nothing = Proposal(optax.tree.zeros_like(problem.x), zero, zero, zero, count)
    none = optax.tree.zeros_like(face.free)
    first = _Round(nothing, face.free, jnp.bool_(False), face.free, none, jnp.bool_(True), count)
    found = jax.lax.while_loop(lambda last: last.goes_on, one_round, first)

    # A parameter that was held near a bound goes the rest of the way, if that is downhill.
    def with_rest(
        step: Any, was_free: Any, barred: Any, g: Any, x: Any, low: Any, high: Any
    ) -> Any:
        downhill, uphill = jnp.where(g > 0, low - x, high - x), jnp.where(g > 0, high - x, low - x)
        return jnp.where(barred & ~was_free & (abs(downhill) < abs(uphill)), downhill, step)

    parts = found.solved_for, found.barred, problem.grad, problem.x, face.lower, face.upper
    step = _each(with_rest, found.proposal.step, *parts)
    return found.proposal._replace(step=step), found.solved_for


def directed(direction: Direction, problem: Problem, memory: Any) -> tuple[Any, Any, Any]:
    """`direction.propose`, for the free parameters if there are bounds."""
    if problem.face is None:
        return direction.propose(problem, memory)

    def solve(free: Any) -> Proposal:
        step, _, products = direction.propose(problem.on(free), memory)
        zero = trees.zero_like(step)
        return Proposal(step, zero, zero, zero, jnp.int32(products))

    proposal, free = _on_best_face(problem, problem.face, solve, None)
    # The loop would copy the memory in each round. Of this call, the compiler keeps only that.
    return proposal.step, direction.propose(problem.on(free), memory)[1], proposal.iterations


def within_bounds(
    problem: Problem, proposer: Callable[[Any], Propose], product: Callable[[], Linear]
) -> Propose:
    """Proposals for `gain_ratio_step` that stay in the box.

    Args:
        problem: With or without bounds.
        proposer: From the free parameters, or None for all, to proposals that move only those.
        product: Gives v -> B v, for the curvature B of their model in all parameters.
    """
    if (face := problem.face) is None:
        return proposer(None)
    curved = product()

    def propose(reach: jax.Array, damping: jax.Array) -> Proposal:
        proposal, _ = _on_best_face(
            problem, face, lambda free: proposer(free)(reach, damping), curved
        )
        step, predicted = _projected(problem, face, proposal.step, curved)
        # An infinite prediction is how a solver refuses its own step.
        predicted = jnp.where(proposal.predicted < jnp.inf, predicted, jnp.inf)
        return proposal._replace(step=step, predicted=predicted)

    return propose


def _projected(problem: Problem, face: Face, step: Any, product: Linear) -> tuple[Any, jax.Array]:
    """The first of ever shorter projections that beats stopping at the first bound on the way."""
    x, g = problem.x, problem.rhs_of_all
    first = jnp.minimum(first_bound(face.reach(x, step)), 1)

    def cut(carry: tuple) -> tuple:
        *best, count, _ = carry
        # The stop at the first bound is tried first, as the one to beat.
        size = jnp.where(count == 0, first, 3.0 ** (1 - count).astype(first.dtype))
        taken = trees.sub(face.landing(x, trees.scale(size, step)), x)
        slope = trees.dot(g, taken)
        change = slope + trees.dot(taken, product(taken)) / 2
        wins = (count > 0) & (change < jnp.minimum(best[1], _ENOUGH * slope))
        best = trees.where(wins | (count == 0), [taken, change], best)
        has_room = 3.0 ** -count.astype(first.dtype) > first
        return *best, count + 1, ~wins & has_room & (count < _MOST_CUTS)

    start = step, jnp.zeros_like(first), jnp.int32(0), jnp.bool_(True)
    taken, change, *_ = jax.lax.while_loop(lambda carry: carry[-1], cut, start)
    # `gain_ratio_step` adds for itself what `problem.rhs` leaves out.
    return taken, change - trees.dot(trees.sub(g, problem.rhs), taken)
