"""Newton's method within a trust region."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.methods import method
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_choice, check_count
from jaxopt_book.core.memory_limit import check_fits
from jaxopt_book.parts.derivatives.curvature import hessian
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.dense_step import scaled_step, zero_scales
from jaxopt_book.parts.steps.faces import Propose, within_bounds
from jaxopt_book.parts.steps.gain_ratio import Proposal, carried_radius, gain_ratio_step
from jaxopt_book.parts.steps.problem import Problem, Trial
from jaxopt_book.second_order.newton_cg import inexact_newton_solver, largest_gradient

EXACT_UP_TO = 256


@known_by_settings
def trust_region(
    solver: Literal["auto", "exact", "cg"] = "auto",
    max_iterations: ArrayLike = 250,
    preconditioner: Callable[[Any], Any] | None = None,
    memory_limit_gb: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Trust-region Newton.

        step = the p that minimizes g·p + p·H p / 2 with |p| <= radius

    The radius follows how well that model predicted the last step. The exact solver measures
    each parameter by the Hessian's diagonal, so that badly scaled parameters do no harm.

    Args:
        solver: "exact" factorizes the Hessian. "cg" is Steihaug's method, which needs only
            products. "auto" is exact up to 256 parameters, unless there is a preconditioner.
        max_iterations: The limit on CG iterations a solve.
        preconditioner: For CG: v -> M v, with M positive definite and near the inverse of H.
        memory_limit_gb: For the exact solver: refuse a problem that needs more. The default is 4.

    Examples:
        >>> print(f"{jb.minimize(jnp.cos, 0.5, jb.trust_region()).value:.4f}")
        -1.0000
    """
    check_choice("solver", solver, ("auto", "exact", "cg"))
    check_count(max_iterations=max_iterations)

    def is_exact(x: Any) -> bool:
        is_small = trees.size(x) <= EXACT_UP_TO and preconditioner is None
        return is_small if solver == "auto" else solver == "exact"

    def init(x: Any) -> jax.Array:
        if is_exact(x):
            check_fits(x, memory_limit_gb, 'trust_region(solver="cg")')
            return zero_scales(x)
        return trees.zero_like(x)

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        if is_exact(problem.x):
            check_fits(problem.grad, memory_limit_gb, 'trust_region(solver="cg")')
            # Old curvature fades, or one steep start would cramp a parameter for good.
            state = state._replace(memory=state.memory / 2)
            return scaled_step(problem, state, hessian(problem.objective, problem.x))
        memory = largest_gradient(problem, state.memory)

        def proposer(free: Any) -> Propose:
            reduced = problem.on(free)
            solve = inexact_newton_solver(reduced, memory, max_iterations, preconditioner)

            def propose(radius: jax.Array, _: jax.Array) -> Proposal:
                p, residual, iterations, _ = solve(radius=radius)
                predicted = trees.dot(p, trees.sub(reduced.rhs, residual)) / 2
                return Proposal(p, predicted, trees.norm(p), jnp.zeros_like(radius), iterations)

            return propose

        propose = within_bounds(
            problem, proposer, lambda: hessian(problem.objective, problem.x).product
        )
        radius = carried_radius(state, trees.positive_or(trees.norm(problem.x), 1))
        trial, state = gain_ratio_step(problem, state, propose, radius)
        return trial, state._replace(
            memory=memory, products=state.products + state.inner_iterations
        )

    return method(advance, init)
