"""Pair a search direction with the line search, or offer either alone as an optax link."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.incoming import Incoming, refuse_weight_decay
from jaxopt_book.compose.methods import method, with_objective
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_count, check_decay
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.dtypes import cast_like
from jaxopt_book.parts.direction import Direction, DirectionState, SecantPair
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.faces import directed
from jaxopt_book.parts.steps.line_search import Search, wolfe_search
from jaxopt_book.parts.steps.problem import Problem, Trial


def _recorded(state: MethodState, search: Search) -> MethodState:
    evaluations = state.evaluations + search.evaluations
    return state._replace(status=search.status, step_size=search.step_size, evaluations=evaluations)


def with_line_search(direction: Direction, **options: Any) -> optax.GradientTransformationExtraArgs:
    """The optimizer that searches along `direction`. The options are those of `wolfe_search`."""

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        step, memory, products = directed(direction, problem, state.memory)
        search = wolfe_search(problem, step, **options)
        if direction.observe:
            y = problem.change_in_gradient(search.trial.step, search.trial.grad)
            memory = direction.observe(memory, SecantPair.of(search.trial.step, y))
        return search.trial, _recorded(state, search)._replace(
            memory=memory, inner_iterations=products, products=state.products + products
        )

    return method(advance, direction.init)


@known_by_settings
def wolfe_line_search(
    curvature: ArrayLike = 0.9, max_evaluations: ArrayLike = 40
) -> optax.GradientTransformationExtraArgs:
    """A last link that scales the incoming, downhill update to meet the strong Wolfe conditions.

    It backs away from NaN and infinity, and accepts no rise in the loss beyond rounding. When it
    fails, the update is zero and the state's status is REJECTED.

    Args:
        curvature: The fraction to which the slope's magnitude must fall.
        max_evaluations: The limit on evaluations a step.

    Examples:
        >>> tx = optax.chain(jb.sgd(1.0), jb.wolfe_line_search(curvature=0.01))
        >>> print(f"{tx.update(8.0, tx.init(1.0), 1.0, value_fn=lambda x: 4 * x**2)[0]:.3f}")
        -1.000
    """
    check_decay(curvature=curvature)
    check_count(max_evaluations=max_evaluations)

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        search = wolfe_search(problem, problem.rhs, curvature, max_evaluations)
        return search.trial, _recorded(state, search)

    return method(advance, takes_gradient=False)


def as_link(direction: Direction) -> optax.GradientTransformationExtraArgs:
    """The direction as a `scale_by_*` link: uphill, to be negated and then searched along.

    A link cannot see what the search after it evaluates. To keep each secant pair on one batch,
    it takes one more gradient a step, at the previous point.
    """

    def init(params: optax.Params) -> DirectionState:
        x = to_real(params)
        return DirectionState(
            jax.tree.map(jnp.copy, x) if direction.observe else (), direction.init(x)
        )

    def step(incoming: Incoming, state: DirectionState) -> tuple[optax.Updates, DirectionState]:
        reading, (previous, memory) = incoming.read(), state
        problem = reading.problem
        if not incoming.briefing.frozen:  # Else the whole chain has been examined.
            refuse_weight_decay(reading)
        if direction.observe:
            back = trees.sub(previous, problem.x)
            pair = SecantPair.of(
                back, problem.change_in_gradient(back, problem.evaluate(previous)[1])
            )
            pair = pair._replace(s=trees.scale(-1, pair.s), y=trees.scale(-1, pair.y))
            previous, memory = problem.x, direction.observe(memory, pair)
        downhill, memory, _ = directed(direction, problem, memory)
        new_state = cast_like(DirectionState(previous, memory), state)
        uphill = trees.scale(-1, reading.without_frozen(downhill))
        return from_real(uphill, incoming.updates), new_state

    return with_objective(init, step)
