"""Curvature taken apart into directions, in a way that the parameters' units do not affect."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.parts.derivatives.jacobian import column_units
from jaxopt_book.parts.linear.jacobi import eigenpairs, singular_pairs

# Each round of `estimated_scales` halves the digits by which a scale is off, or does better.
_ROUNDS, _PROBES = 4, 4


class Eigenbasis(NamedTuple):
    """The eigenpairs of a curvature matrix B after scaling it to a unit diagonal.

    Attributes:
        directions: One a row, in the parameters' own units. B couples no two of them.
        curvatures: d·B d for each direction d.
        scales: The roots of the magnitudes on B's diagonal.
    """

    directions: jax.Array
    curvatures: jax.Array
    scales: jax.Array

    def solve(self, b: jax.Array, curvatures: jax.Array) -> jax.Array:
        """B⁻¹ b, if B had these curvatures. An infinite one leaves its direction out."""
        return trees.matmul(trees.matmul(self.directions, b) / curvatures, self.directions)

    def part_along(self, chosen: jax.Array, v: jax.Array) -> jax.Array:
        """The part of v that lies along the chosen directions."""
        amounts = trees.matmul(self.directions * self.scales[None], self.scales * v)
        return trees.matmul(jnp.where(chosen, amounts, 0), self.directions)

    def floored(self, share: float) -> jax.Array:
        """The magnitudes of the curvatures, and at least this share of the largest."""
        magnitudes = jnp.abs(self.curvatures)
        return jnp.maximum(magnitudes, share * trees.positive_or(magnitudes.max(), 1))


def balanced(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The matrix with a unit diagonal, the divisors that gave it, and its own diagonal's roots."""
    roots = jnp.sqrt(jnp.abs(matrix.diagonal()))
    divisors = trees.positive_or(roots, trees.positive_or(roots.max(), 1))
    return matrix / divisors[:, None] / divisors[None], divisors, roots


def of_matrix(matrix: jax.Array, units: jax.Array, by_library: bool = False) -> Eigenbasis:
    """From diag(units) B diag(units)."""
    matrix, divisors, roots = balanced(matrix)
    values, vectors = eigenpairs(matrix, by_library)
    return Eigenbasis(vectors * (units / divisors)[None], values, roots / units)


def of_jacobian(j: jax.Array, by_library: bool = False) -> Eigenbasis:
    """For B = JᵀJ, with twice the digits that forming B would leave."""
    units = column_units(j)
    j = jnp.pad(j * units[None], ((0, max(j.shape[1] - len(j), 0)), (0, 0)))
    lengths = jnp.linalg.norm(j, axis=0)
    divisors = trees.positive_or(lengths, 1)
    values, vectors = singular_pairs(j / divisors[None], by_library)
    return Eigenbasis(vectors * (units / divisors)[None], values**2, lengths / units)


def irregular(like: Any, variant: jax.Array | int) -> Any:
    """Numbers between -1 and 1 that follow no pattern of a problem, and differ by variant."""
    leaves, structure = jax.tree.flatten(like)
    patterns, first = [], 1
    for leaf in leaves:
        # Multiplying and folding scrambles the index, at far less cost than a random key.
        index = jnp.zeros_like(leaf, jnp.uint32) + jnp.uint32(first % 2**32)
        index += jnp.arange(leaf.size, dtype=jnp.uint32).reshape(leaf.shape)
        bits = (index + jnp.uint32(variant) * jnp.uint32(0x632BE5AB)) * jnp.uint32(0x9E3779B1)
        bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
        patterns.append((bits ^ (bits >> 13)).astype(leaf.dtype) / 2.0**31 - 1)
        first += leaf.size
    return jax.tree.unflatten(structure, patterns)


def estimated_scales(product: Callable[[Any], Any], like: Any, rounds: int = _ROUNDS) -> Any:
    """Scales that give B rows of about equal length, from a few products. 0 for a row of zeros.

    For a matrix too large to form, they stand in for the roots of its diagonal.
    """

    def refine(round_: jax.Array, scales: Any) -> Any:
        divisors = jax.tree.map(lambda scale: trees.positive_or(scale, 1), scales)

        def probe(number: jax.Array, peaks: Any) -> Any:
            signs = jax.tree.map(jnp.sign, irregular(like, round_ * _PROBES + number))
            image = trees.div(product(trees.div(signs, divisors)), divisors)
            return jax.tree.map(lambda peak, entry: jnp.maximum(peak, abs(entry)), peaks, image)

        peaks = jax.lax.fori_loop(0, _PROBES, probe, jax.tree.map(jnp.zeros_like, like))
        return trees.mul(divisors, jax.tree.map(jnp.sqrt, peaks))

    return jax.lax.fori_loop(0, rounds, refine, jax.tree.map(jnp.ones_like, like))
