"""Hessian-free optimization (Martens 2010)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.links import shortened
from jaxopt_book.compose.methods import method
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_count
from jaxopt_book.first_order.sgd import sgd
from jaxopt_book.parts.derivatives.curvature import gauss_newton_or_hessian
from jaxopt_book.parts.derivatives.modes import Linear
from jaxopt_book.parts.linear.linear_cg import linear_cg
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.faces import Propose, within_bounds
from jaxopt_book.parts.steps.gain_ratio import Proposal, carried_radius, gain_ratio_step
from jaxopt_book.parts.steps.problem import Problem, Trial


class HessianFreeMemory(NamedTuple):
    last_step: Any
    mean_square: Any


@known_by_settings
def hessian_free(
    learning_rate: optax.ScalarOrSchedule | None = 0.3, max_iterations: ArrayLike = 5
) -> optax.GradientTransformationExtraArgs:
    """Damped Gauss-Newton steps on mini-batches, by a few iterations of CG.

        step = -lr (G + alpha I)⁻¹ g

    G is the Gauss-Newton matrix of a `Composite` or `LeastSquares`, and the Hessian of a plain
    objective. alpha falls by a third after a well predicted step and rises by half after a poor
    one. CG starts from the last step, and is preconditioned by the running mean of g², to the
    power 3/4.

    Args:
        learning_rate: lr: the fraction of each step to take, as a number or a schedule. A full
            step fits its own batch, so small batches do better with less. None takes it all.
        max_iterations: The limit on CG iterations a solve, the warm start's product included.

    Examples:
        >>> fit = jb.LeastSquares(lambda x: jnp.exp(x) - 2)
        >>> print(f"{jb.minimize(fit, 0.0, jb.hessian_free(None)).params:.5f}")
        0.69315
    """
    if learning_rate is None:
        return _whole_steps(max_iterations)
    return shortened(_whole_steps(max_iterations), sgd(learning_rate), optax.scale(-1.0))


@known_by_settings
def _whole_steps(max_iterations: ArrayLike) -> optax.GradientTransformationExtraArgs:
    check_count(max_iterations=max_iterations)

    def init(x: Any) -> HessianFreeMemory:
        return HessianFreeMemory(optax.tree.zeros_like(x), optax.tree.zeros_like(x))

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        g = problem.rhs
        squares = optax.tree.update_moment(g, state.memory.mean_square, 0.95, 2)
        squares = trees.where(problem.is_finite, squares, state.memory.mean_square)
        mean = trees.positive_or(optax.tree.sum(squares) / trees.size(g), 1)
        weights = jax.tree.map(lambda square: (1 + square / mean) ** -0.75, squares)

        def product_of(problem: Problem) -> Linear:
            return gauss_newton_or_hessian(problem.objective, problem.x).product

        def proposer(free: Any) -> Propose:
            reduced = problem.on(free)
            g, product = reduced.rhs, product_of(reduced)

            def propose(reach: jax.Array, _: jax.Array) -> Proposal:
                alpha = 1 / reach
                p, residual, iterations, _status = linear_cg(
                    lambda v: trees.add_scale(product(v), alpha, v),
                    trees.scale(-1, g),
                    x0=state.memory.last_step,
                    preconditioner=lambda v: trees.mul(weights, v),
                    rtol=0.1,
                    max_iterations=jnp.maximum(max_iterations, 2),
                )
                predicted = (trees.dot(p, trees.sub(g, residual)) - alpha * trees.dot(p, p)) / 2
                return Proposal(p, predicted, reach, alpha, iterations)

            return propose

        propose = within_bounds(problem, proposer, lambda: product_of(problem))
        # The first damping keeps the step within a tenth of the parameters' length.
        first = trees.positive_or(0.1 * trees.norm(problem.x), 1) / trees.positive_or(
            trees.norm(g), 1
        )
        reach = jnp.minimum(carried_radius(state, first), first / problem.eps)
        trial, state = gain_ratio_step(problem, state, propose, reach, shrink=2 / 3, grow=1.5)
        return trial, state._replace(
            memory=HessianFreeMemory(trial.step, squares),
            products=state.products + state.inner_iterations,
        )

    return method(advance, init)
