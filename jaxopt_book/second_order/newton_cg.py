"""Truncated Newton: conjugate gradients on Hessian-vector products, then a line search."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.searches import as_link, with_line_search
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_count
from jaxopt_book.parts.derivatives.curvature import hessian
from jaxopt_book.parts.direction import Direction, or_first_step_size
from jaxopt_book.parts.linear.linear_cg import CGResult, linear_cg
from jaxopt_book.parts.steps.problem import Problem


def largest_gradient(problem: Problem, record: jax.Array) -> jax.Array:
    """The largest norm of the gradient so far."""
    return jnp.maximum(record, trees.positive_or(trees.norm(problem.rhs), 0))


def inexact_newton_solver(
    problem: Problem,
    largest_norm: jax.Array,
    max_iterations: ArrayLike,
    preconditioner: Callable[[Any], Any] | None,
) -> Callable[..., CGResult]:
    """CG on H p = -g, more exact as g falls below the largest yet seen."""
    norm = trees.norm(problem.rhs)
    return functools.partial(
        linear_cg,
        hessian(problem.objective, problem.x).product,
        trees.scale(-1, problem.rhs),
        preconditioner=preconditioner,
        rtol=jnp.clip(jnp.sqrt(trees.positive_or(norm / largest_norm, 1)), problem.eps**0.5, 0.1),
        max_iterations=jnp.minimum(max_iterations, min(20 * trees.size(problem.x), 2**30)),
    )


def _direction(max_iterations: ArrayLike, preconditioner: Callable[[Any], Any] | None) -> Direction:
    check_count(max_iterations=max_iterations)

    def propose(problem: Problem, memory: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        memory = largest_gradient(problem, memory)
        result = inexact_newton_solver(problem, memory, max_iterations, preconditioner)()
        is_downhill = trees.dot(result.x, problem.rhs) < 0
        size = or_first_step_size(problem, is_downhill.astype(memory.dtype))
        step = trees.scale(size, trees.where(is_downhill, result.x, trees.scale(-1, problem.rhs)))
        return step, memory, result.iterations

    return Direction(trees.zero_like, propose)


@known_by_settings
def scale_by_newton_cg(
    max_iterations: ArrayLike = 250, preconditioner: Callable[[Any], Any] | None = None
) -> optax.GradientTransformationExtraArgs:
    """The direction of `newton_cg`, before the minus sign and a line search."""
    return as_link(_direction(max_iterations, preconditioner))


@known_by_settings
def newton_cg(
    max_iterations: ArrayLike = 250, preconditioner: Callable[[Any], Any] | None = None
) -> optax.GradientTransformationExtraArgs:
    """Newton's method without forming the Hessian.

        p = a few CG iterations on H p = -g
        step = p times a Wolfe step size

    CG stops at negative curvature, or once the residual has fallen by a factor that shrinks
    with the gradient, which keeps convergence superlinear.

    Args:
        max_iterations: The limit on CG iterations a step.
        preconditioner: v -> M v, with M positive definite and near the inverse of H.

    Examples:
        >>> print(f"{jb.minimize(jnp.cos, 0.5, jb.newton_cg()).value:.4f}")
        -1.0000
    """
    return with_line_search(_direction(max_iterations, preconditioner))
