"""Step control by the ratio of actual to predicted decrease, for trust regions and damping."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopt_book.core import trees
from jaxopt_book.core.status import StepStatus, first_of
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.problem import Problem, Trial, not_differentiable


class Proposal(NamedTuple):
    """A step that lowers a quadratic model with curvature B.

    Attributes:
        step: The step p.
        predicted: The model's change in loss, g·p + p·B p / 2, with g from `problem.rhs`.
        length: How much of the allowed reach it used.
        damping: The multiple of the identity that was added to B.
        iterations: The solver's iterations.
    """

    step: Any
    predicted: jax.Array
    length: jax.Array
    damping: jax.Array
    iterations: jax.Array


def gain_ratio_step(
    problem: Problem,
    state: MethodState,
    propose: Callable[[jax.Array, jax.Array], Proposal],
    reach: jax.Array,
    shrink: ArrayLike = 0.25,
    grow: ArrayLike = 2.0,
    max_tries: ArrayLike = 40,
) -> tuple[Trial, MethodState]:
    """Try ever shorter proposals until the loss falls, and set the next step's reach.

    The reach is a trust radius, or the inverse of a damping. `propose` gets it and the last
    damping. It shrinks below a gain ratio of 1/4 and grows above 3/4; NaN counts as a bad step.
    The new reach is left in `state.step_size`.
    """
    unseen = trees.sub(problem.grad, problem.rhs)

    def attempt(
        carry: tuple[Trial, MethodState, jax.Array],
    ) -> tuple[Trial, MethodState, jax.Array]:
        _, last, tries = carry
        proposal = propose(last.step_size, last.damping)
        # The last try is to stay, which saves carrying a second trial through the loop.
        step = jax.tree.map(lambda p: jnp.where(tries < max_tries, p, 0), proposal.step)
        trial = problem.try_step(step)
        predicted = proposal.predicted + trees.dot(unseen, proposal.step)
        by_slopes = (trees.dot(problem.grad, trial.step) + trees.dot(trial.grad, trial.step)) / 2
        ratio = problem.change(trial, by_slopes) / predicted
        ratio = jnp.where((predicted < 0) & jnp.isfinite(trial.value + by_slopes), ratio, -1)
        length = trees.positive_or(proposal.length, last.step_size)
        kept = jnp.where(ratio > 0.75, jnp.maximum(last.step_size, grow * length), last.step_size)

        def gives_up() -> jax.Array:
            # A maximum can miss NaN, but the slope along the step cannot.
            has_stayed = (trees.largest(trial.step) == 0) & (by_slopes == 0)
            return first_of((has_stayed | (tries >= max_tries), StepStatus.REJECTED))

        accepted = jnp.int32(StepStatus.ACCEPTED)
        status = trees.when_reading(problem.x, ~(ratio > 1e-4), gives_up, accepted)
        return (
            trial,
            last._replace(
                status=status,
                step_size=jnp.where(ratio >= 0.25, kept, shrink * length).astype(reach.dtype),
                damping=proposal.damping,
                inner_iterations=last.inner_iterations + proposal.iterations,
                evaluations=last.evaluations + 1,
            ),
            tries + 1,
        )

    status = first_of((~problem.is_finite, StepStatus.NON_FINITE))
    start = state._replace(
        status=status, step_size=reach, inner_iterations=jnp.int32(0), grad=(), memory=()
    )
    trial, last, _ = jax.lax.while_loop(
        lambda carry: carry[1].status == StepStatus.RUNNING,
        attempt,
        (problem.stay(), start, jnp.int32(0)),
    )
    return not_differentiable(trial), last._replace(grad=state.grad, memory=state.memory)


def carried_radius(state: MethodState, first: jax.Array) -> jax.Array:
    """The last step's radius. After a failure it says nothing about this batch, so start anew."""
    return jnp.where(
        state.status == StepStatus.ACCEPTED, trees.positive_or(state.step_size, first), first
    )
