"""Algorithm 8.8 and equation 8.28: Newton's method."""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.methods import method
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_non_negative
from jaxopt_book.core.memory_limit import check_fits
from jaxopt_book.core.sharding import ravel
from jaxopt_book.core.status import StepStatus, first_of
from jaxopt_book.parts.derivatives.curvature import hessian
from jaxopt_book.parts.linear.cholesky import damped, damped_inverse
from jaxopt_book.parts.linear.exact_step import exact_step
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.dense_step import dense_step, of_the_free, product_with
from jaxopt_book.parts.steps.faces import Propose
from jaxopt_book.parts.steps.gain_ratio import Proposal
from jaxopt_book.parts.steps.problem import Problem, Trial


@known_by_settings
def newton(
    damping: ArrayLike | None = None, memory_limit_gb: float | None = None
) -> optax.GradientTransformationExtraArgs:
    """Newton's method on the dense Hessian (Algorithm 8.8).

        step = -(H + alpha I)⁻¹ g

    By default alpha is 0 where H is positive definite and the full step lowers the loss.
    Elsewhere it rises until the loss falls.

    Args:
        damping: A fixed alpha, with no safeguard. 0 is Algorithm 8.8 to the letter, which is
            drawn to saddles; any other value is equation 8.28.
        memory_limit_gb: Refuse a problem that needs more. The default is 4.

    Examples:
        >>> result = jb.minimize(lambda x: (x - 3) ** 2, 0.0, jb.newton(), max_steps=1)
        >>> print(f"{result.params:.4f}")
        3.0000
    """
    if damping is not None:
        check_non_negative(damping=damping)

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        check_fits(problem.grad, memory_limit_gb, "newton_cg()")
        matrix = hessian(problem.objective, problem.x).matrix()
        if damping is None:
            return safeguarded_newton_step(problem, state, matrix)
        g, unravel = ravel(problem.rhs)
        alpha = jnp.asarray(damping, g.dtype)
        step = -jnp.linalg.solve(damped(of_the_free(matrix, _free(problem)), alpha), g)
        is_finite = trees.all_finite(step)
        return problem.try_step(unravel(jnp.where(is_finite, step, 0))), state._replace(
            status=first_of((is_finite, StepStatus.ACCEPTED), otherwise=StepStatus.NON_FINITE),
            damping=alpha,
            evaluations=state.evaluations + 1,
            products=state.products + g.size,
        )

    return method(advance, lambda x: check_fits(x, memory_limit_gb, "newton_cg()"))


def _free(problem: Problem) -> jax.Array | None:
    return None if problem.face is None else ravel(problem.face.free)[0]


def _full_step(matrix: jax.Array, g: jax.Array) -> Proposal:
    """Its length is 0 unless the matrix is positive definite."""
    full = -damped_inverse(matrix, jnp.zeros([], g.dtype))(g)
    length = trees.positive_or(trees.norm(full), 0)
    predicted = trees.dot(full, g + trees.matmul(matrix, full) / 2)
    return Proposal(full, predicted, length, jnp.zeros_like(length), jnp.int32(1))


def safeguarded_newton_step(
    problem: Problem, state: MethodState, matrix: jax.Array
) -> tuple[Trial, MethodState]:
    """Try the full step first if there is one, and then damped steps."""
    first = _full_step(of_the_free(matrix, _free(problem)), ravel(problem.rhs)[0])

    def solver(g: jax.Array, free: jax.Array | None) -> Propose:
        reduced = of_the_free(matrix, free)
        full = first if free is None else _full_step(reduced, g)

        def solve(radius: jax.Array, guess: jax.Array) -> Proposal:
            needs_damping = (full.length == 0) | (full.length > radius)
            return trees.when(needs_damping, lambda: exact_step(reduced, g, radius, guess), full)

        return solve

    return dense_step(problem, state, solver, product_with(matrix), at_least=first.length)
