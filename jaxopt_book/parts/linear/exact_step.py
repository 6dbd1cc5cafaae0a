"""The exact trust-region step, -(B + alpha I)⁻¹ g, by the method of Moré and Sorensen (1983)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core.trees import dot, matmul, norm, positive_or, when
from jaxopt_book.parts.linear.cholesky import damped_inverse
from jaxopt_book.parts.linear.linear_cg import distance_to_sphere
from jaxopt_book.parts.steps.gain_ratio import Proposal

_MAX_ITERATIONS = 30
_SLACK = 0.1

# alpha -> the step p, and p·(B + alpha I)⁻¹ p. Both are NaN unless the sum is positive definite.
DampedSolve = Callable[[jax.Array], tuple[jax.Array, jax.Array]]


class Damped(NamedTuple):
    step: jax.Array
    damping: jax.Array
    iterations: jax.Array


def fit_radius(
    solve: DampedSolve,
    gradient: jax.Array,
    radius: jax.Array,
    guess: jax.Array,
    least: jax.Array | float = 0.0,
    negativity: jax.Array | float = 0.0,
) -> Damped:
    """The least damping whose step is within a tenth of the radius, or inside.

    `least` is always added, and is not counted in the guess or the result. `negativity` bounds
    how far below zero an eigenvalue of B can lie.
    """
    least = jnp.asarray(least, radius.dtype)
    enough = least + norm(gradient) / radius + 1.01 * negativity

    def refine(carry: tuple) -> tuple:
        found, alpha, low, tried_least, _ = carry
        step, slope = solve(alpha)
        length = norm(step)
        fits = length <= (1 + _SLACK) * radius
        found = Damped(
            jnp.where(fits, step, found.step),
            jnp.where(fits, alpha, found.damping),
            found.iterations + 1,
        )
        low, high = jnp.where(fits, low, alpha), found.damping
        tried_least |= ~fits | (alpha <= least)
        # Newton's method on 1 / length, which is almost linear in alpha.
        newton = alpha + (length / radius - 1) * length * (length / slope)
        halved = jnp.where(
            tried_least, jnp.maximum(jnp.sqrt(low) * jnp.sqrt(high), 1e-3 * high), least
        )
        done = fits & ((alpha <= least) | (length >= (1 - _SLACK) * radius))
        done |= (high - low <= 0.01 * high) | (found.iterations >= _MAX_ITERATIONS)
        return (
            found,
            jnp.where((low < newton) & (newton < high), newton, halved),
            low,
            tried_least,
            done,
        )

    fallback = Damped(-gradient / positive_or(enough, 1), enough, jnp.int32(0))
    first, no = jnp.clip(least + guess, least, enough), jnp.bool_(False)
    found = jax.lax.while_loop(lambda carry: ~carry[-1], refine, (fallback, first, least, no, no))[
        0
    ]
    return found._replace(damping=found.damping - least)


def exact_step(
    matrix: jax.Array, gradient: jax.Array, radius: jax.Array, guess: jax.Array
) -> Proposal:
    """Minimize g·p + p·B p / 2 within the radius, for any symmetric B."""

    def solve(alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
        inverse = damped_inverse(matrix, alpha)
        step = -inverse(gradient)
        return step, dot(step, inverse(step))

    gershgorin = jnp.max(jnp.abs(matrix).sum(1) - 2 * jnp.maximum(matrix.diagonal(), 0), initial=0)
    step, alpha, iterations = fit_radius(solve, gradient, radius, guess, negativity=gershgorin)

    def slide_to_edge() -> jax.Array:
        # The hard case: g has no part along the lowest eigenvector, so no damping reaches it.
        inverse = damped_inverse(matrix, alpha)
        start = jnp.cos(jnp.arange(len(matrix), dtype=matrix.dtype))
        lowest = jax.lax.fori_loop(0, 3, lambda _, v: (w := alpha * inverse(v)) / norm(w), start)
        lowest *= jnp.where(dot(lowest, gradient) > 0, -1, 1)
        bends_down = dot(lowest, matmul(matrix, lowest)) < -alpha / 2 - noise(lowest)
        return jnp.where(bends_down, step + distance_to_sphere(step, lowest, radius) * lowest, step)

    def noise(v: jax.Array) -> jax.Array:
        return 10 * jnp.finfo(v.dtype).eps * dot(jnp.abs(v), matmul(jnp.abs(matrix), jnp.abs(v)))

    is_hard = (alpha > 0) & (norm(step) < (1 - _SLACK) * radius)
    step = when(is_hard, slide_to_edge, step)
    return Proposal(
        step, dot(step, gradient + matmul(matrix, step) / 2), norm(step), alpha, iterations
    )
