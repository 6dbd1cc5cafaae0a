"""The exact trust-region step for |r + J p|², in the smaller of parameter and residual space."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxopt_book.core.trees import dot, matmul, norm, positive_or, when
from jaxopt_book.parts.linear.bend import Bend, proposal_of
from jaxopt_book.parts.linear.cholesky import Solve, damped_inverse
from jaxopt_book.parts.linear.exact_step import fit_radius
from jaxopt_book.parts.steps.gain_ratio import Proposal

# Up to this size the SVD is cheap enough to take whenever the normal equations are in doubt.
_CAUTIOUS_UP_TO = 64
_MARGIN = 50


def _has_eigenvalue_near(gram: jax.Array, least: jax.Array) -> jax.Array:
    """Whether one is within the margin of `least`, by two steps of inverse iteration."""
    inverse = damped_inverse(gram, least)
    once = least * inverse(jnp.cos(2.4 * jnp.arange(len(gram), dtype=gram.dtype)))
    return ~(_MARGIN * norm(least * inverse(once)) < norm(once))


def column_squares(j: jax.Array) -> jax.Array:
    """The diagonal of JᵀJ, read from that matrix where the solver forms it anyway."""
    return matmul(j.T, j).diagonal() if len(j) >= j.shape[1] else jnp.sum(j * j, 0)


def normal_equations_solver(
    j: jax.Array, r: jax.Array, scales: jax.Array, gradient: jax.Array, bend: Bend
) -> Callable[[jax.Array, jax.Array], Proposal]:
    """(radius, a guess at the damping) -> a proposal for scales * p. The gradient is Jᵀ r.

    The SVD keeps all the digits that J has. The normal equations square its condition number but
    are many times faster, so they serve for as long as the damping hides that.
    """
    is_tall, gradient = len(j) >= j.shape[1], gradient / scales
    if is_tall:
        gram = matmul(j.T, j) / jnp.outer(scales, scales)
    else:
        gram = matmul(j / scales[None], (j / scales[None]).T)
    least = 4 * jnp.finfo(j.dtype).eps * norm(gram)
    is_blurred = len(gram) <= _CAUTIOUS_UP_TO and _has_eigenvalue_near(gram, least)

    def push(p: jax.Array) -> jax.Array:
        return matmul(j, p / scales)

    def pull(u: jax.Array) -> jax.Array:
        return matmul(u, j) / scales

    def by_svd(radius: jax.Array) -> Proposal:
        u, sigma, vt = jnp.linalg.svd(j / scales[None], full_matrices=False)
        sigma = jnp.where(sigma > 4 * jnp.finfo(j.dtype).eps * sigma[0], sigma, 0)
        rotated, eigenvalues = sigma * matmul(r, u), positive_or(sigma * sigma, 1)

        def solve(alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
            step = -rotated / (eigenvalues + alpha)
            return step, dot(step, step / (eigenvalues + alpha))

        found = fit_radius(solve, rotated, radius, jnp.zeros_like(radius))
        return proposal_of(
            found._replace(step=matmul(found.step, vt)),
            dot(found.step, rotated + eigenvalues * found.step / 2),
            lambda r: -matmul(sigma * matmul(r, u) / (eigenvalues + found.damping), vt),
            bend,
        )

    def step_for(r: jax.Array, inverse: Solve) -> jax.Array:
        return -inverse(pull(r)) if is_tall else -pull(inverse(r))

    def solve(alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
        inverse = damped_inverse(gram, alpha)
        step = -inverse(gradient) if is_tall else step_for(r, inverse)
        return step, dot(step, inverse(step) if is_tall else step_for(inverse(r), inverse))

    def propose(radius: jax.Array, guess: jax.Array) -> Proposal:
        found = fit_radius(solve, gradient, radius, guess, least)
        step, damping = found.step, least + found.damping
        square = dot(step, matmul(gram, step)) if is_tall else dot(push(step), push(step))
        predicted = dot(gradient, step) + square / 2
        proposal = proposal_of(
            found, predicted, lambda r: step_for(r, damped_inverse(gram, damping)), bend
        )
        # At the least damping: does it still hold back a step that had room to spare?
        held_back = damping * dot(step, step) > -1e-3 * dot(gradient, step)
        needs_svd = held_back & (norm(step) < 0.5 * radius)
        needs_svd |= is_blurred & (damping < _MARGIN * least)
        return when(needs_svd, lambda: by_svd(radius), proposal)

    return propose
