"""Saddle-free Newton (Dauphin et al. 2014), from section 8.2.3."""

import jax.numpy as jnp
import optax

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.methods import method
from jaxopt_book.core import trees
from jaxopt_book.core.memory_limit import check_fits
from jaxopt_book.parts.derivatives.curvature import hessian
from jaxopt_book.parts.linear.jacobi import eigenpairs
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.problem import Problem, Trial
from jaxopt_book.second_order.newton import safeguarded_newton_step


@known_by_settings
def saddle_free_newton(
    memory_limit_gb: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Newton's method with the absolute values of the Hessian's eigenvalues, which repels saddles.

        step = -(|H| + alpha I)⁻¹ g

    alpha is 0 where that lowers the loss, and rises until it does elsewhere.

    Args:
        memory_limit_gb: Refuse a problem that needs more. The default is 4.

    Examples:
        >>> print(f"{jb.minimize(jnp.cos, 0.5, jb.saddle_free_newton()).value:.4f}")
        -1.0000
    """

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        check_fits(problem.grad, memory_limit_gb, "newton_cg()")
        matrix = hessian(problem.objective, problem.x).matrix()
        values, vectors = eigenpairs(matrix)
        # Flipping only the negative part leaves a positive definite H exact.
        absolute = matrix - 2 * trees.matmul(vectors.T * jnp.minimum(values, 0)[None], vectors)
        return safeguarded_newton_step(problem, state, absolute)

    return method(advance, lambda x: check_fits(x, memory_limit_gb, "newton_cg()"))
