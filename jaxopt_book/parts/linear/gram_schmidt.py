"""The exact trust-region step for |r + J p|² by QR factorizations, for a J of few columns.

It keeps all the digits that J has, calls no library, and has no slower way to fall back on.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core.platform import on_cpu
from jaxopt_book.core.trees import dot, matmul
from jaxopt_book.parts.linear.bend import Bend, proposal_of
from jaxopt_book.parts.linear.exact_step import fit_radius
from jaxopt_book.parts.steps.gain_ratio import Proposal

# Each column adds code, and a pass over J. Beyond these sizes a product of matrices is faster.
_MOST_COLUMNS, _MOST_WORK = 8, 2**18
# What is left of a column counts if it is so many times the rounding of J.
_RESOLVED = 4
_SHORT_ROW = 32


def suits(columns: jax.Array) -> bool:
    count, length = columns.shape
    return on_cpu() and count <= min(length, _MOST_COLUMNS) and length * count**2 <= _MOST_WORK


class _Factors(NamedTuple):
    """Vectors as combinations of orthogonal ones. The last vector is a right-hand side.

    Attributes:
        basis: The orthogonal vectors, as rows.
        squares: Their squared lengths. Zero for one that is only rounding.
        inverses: One over those, or zero.
        shares: How much of basis vector i is in vector j. It is triangular, with a unit diagonal.
        residual: What the basis leaves of the right-hand side.
    """

    basis: jax.Array
    squares: jax.Array
    inverses: jax.Array
    shares: jax.Array
    residual: jax.Array


def _factors(vectors: jax.Array, weights: jax.Array | float, least: jax.Array | float) -> _Factors:
    """Modified Gram-Schmidt in a weighted inner product. A square counts if it exceeds `least`."""
    found = []
    for done in range(len(vectors) - 1):
        pivot = vectors[0]
        if len(pivot) <= _SHORT_ROW:  # XLA joins a short sum to its neighbours, but no product.
            products = jnp.sum(vectors * (weights * pivot)[None], 1)
        else:
            products = matmul(vectors, weights * pivot)
        square = jnp.where(products[0] > least, products[0], 0)
        inverse = 1 / jnp.where(products[0] > least, products[0], jnp.inf)
        shares = products * inverse
        vectors = vectors[1:] - shares[1:, None] * pivot[None]
        found.append((pivot, square, inverse, jnp.pad(shares, (done, 0))))
    return _Factors(*map(jnp.stack, zip(*found)), vectors[0])  # type: ignore[call-arg]


def gram_schmidt_solver(
    columns: jax.Array, r: jax.Array, scales: jax.Array, squares: jax.Array, bend: Bend
) -> Callable[[jax.Array, jax.Array], Proposal]:
    """(radius, a guess at the damping) -> a proposal for scales * p.

    `columns` is Jᵀ, and `squares` holds the sum of squares of each. One factorization shortens the
    problem to a weighted |c + R p|², with a square R. Another solves that for each damping.
    """
    size = len(columns)
    least = (_RESOLVED * jnp.finfo(r.dtype).eps) ** 2 * jnp.sum(squares / scales / scales)
    short = _factors(jnp.vstack([columns * (1 / scales)[:, None], r]), 1.0, least)
    triangle, c = short.shares[:, :size], short.shares[:, size]

    def solve(alpha: jax.Array, shares: jax.Array = short.shares) -> tuple[jax.Array, jax.Array]:
        # The damping's rows are an identity, which so records how the columns have been combined.
        vectors = jnp.hstack([shares.T, jnp.eye(size + 1, size, dtype=r.dtype)])
        damped = _factors(vectors, jnp.append(short.squares, jnp.full(size, alpha)), 0.0)
        step = damped.residual[size:]
        along = jnp.sum(damped.basis[:, size:] * step[None], 1)
        return step, dot(along, along * damped.inverses)

    def propose(radius: jax.Array, guess: jax.Array) -> Proposal:
        gradient = jnp.sum((short.squares * c)[:, None] * triangle, 0)
        found = fit_radius(solve, gradient, radius, guess, least)
        change = jnp.sum(triangle * found.step[None], 1)

        def step_for(r: jax.Array) -> jax.Array:
            shares = jnp.column_stack([triangle, matmul(short.basis, r) * short.inverses])
            return solve(least + found.damping, shares)[0]

        return proposal_of(found, dot(short.squares * change, c + change / 2), step_for, bend)

    return propose
