"""Solves with a damped symmetric matrix, which give NaN unless it is positive definite."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxopt_book.core.platform import prefers_loops
from jaxopt_book.core.trees import matmul, positive_or, row

# On any device, calling a library for so small a matrix costs more than its work.
_TINY = 8

Solve = Callable[[jax.Array], jax.Array]
# Not from jax.scipy, which is slow to import.
_divided = functools.partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)


def damped(matrix: jax.Array, alpha: jax.Array) -> jax.Array:
    """matrix + alpha I."""
    return matrix + alpha * jnp.eye(len(matrix), dtype=matrix.dtype)


def _by_loop(matrix: jax.Array) -> bool:
    return len(matrix) <= _TINY or prefers_loops(matrix)


def damped_inverse(matrix: jax.Array, alpha: jax.Array) -> Solve:
    """v -> (matrix + alpha I)⁻¹ v."""
    if _by_loop(matrix):
        inverse = inverse_factor(damped(matrix, alpha))
        return lambda v: matmul(matmul(inverse, v), inverse)
    factor = jax.lax.linalg.cholesky(damped(matrix, alpha), symmetrize_input=False)
    return lambda v: _divided(factor, _divided(factor, v[:, None]), transpose_a=True)[:, 0]


def inverse_factor(matrix: jax.Array) -> jax.Array:
    """The lower triangular W for which WᵀW is the inverse of the matrix."""
    if _by_loop(matrix):
        return inverse_factor_by_loop(matrix)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return _divided(factor, jnp.eye(len(matrix), dtype=matrix.dtype))


def inverse_factor_by_loop(matrix: jax.Array) -> jax.Array:
    """`inverse_factor` with no call of a library."""
    size = len(matrix)
    down, across = jnp.arange(size)[:, None], jnp.arange(size)[None]

    # Gaussian elimination in place: the inverse factor grows where the zeros would appear.
    def eliminate(k: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows, pivot_row = carry
        scale = jax.lax.rsqrt(positive_or(row(pivot_row, k), jnp.nan))
        finished = scale * jnp.where(across == k, 1, pivot_row[None])
        reduced = jnp.where(across == k, 0, rows) - scale * pivot_row[:, None] * finished
        rows = jnp.where(down > k, reduced, jnp.where(down == k, finished, rows))
        return rows, row(rows, k + 1)  # Carrying the next row spares XLA a copy of all.

    return jnp.tril(jax.lax.fori_loop(0, size, eliminate, (matrix, matrix[0]))[0])
