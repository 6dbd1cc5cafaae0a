"""The statistics of one matrix's two sides, their eigenbases, and the refresh of those."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.trees import matmul, positive_or
from jaxopt_book.parts.kronecker.layout import Side
from jaxopt_book.parts.linear.orthonormal import orthonormal_rows


class Factors(NamedTuple):
    """One side of a matrix. In a state, each array has a first axis more, for equal matrices.

    Attributes:
        statistics: For each block, the gradient's second moment along the side, expressed in the
            block's basis. A side that is not rotated has only the diagonal.
        bases: For each block, the estimated eigenvectors as rows. None if it is not rotated.
    """

    statistics: jax.Array
    bases: jax.Array | None

    @property
    def eigenvalues(self) -> jax.Array:
        if self.bases is None:
            return self.statistics
        return jnp.diagonal(self.statistics, axis1=1, axis2=2).ravel()

    def averaged(self, x: jax.Array, y: jax.Array, weight: jax.Array) -> "Factors":
        """With the product x y mixed in at this weight. Only its diagonal blocks are computed."""
        if self.bases is None:
            new = jnp.sum(x * y.T, 1)
        else:
            blocks, length, _ = self.bases.shape
            new = matmul(
                x.reshape(blocks, length, -1), y.reshape(-1, blocks, length).swapaxes(0, 1)
            )
        return self._replace(statistics=(1 - weight) * self.statistics + weight * new)


Pair = tuple[Factors, Factors]
Turns = tuple[jax.Array | None, ...]


def fresh(side: Side, count: int, dtype: np.dtype) -> Factors:
    """For `count` matrices that have seen no gradient."""
    if not side.blocks:
        return Factors(jnp.zeros((count, side.length), dtype), None)
    shape = (count, side.blocks, side.block_length, side.block_length)
    return Factors(
        jnp.zeros(shape, dtype), jnp.broadcast_to(jnp.eye(shape[-1], dtype=dtype), shape)
    )


def turned(matrix: jax.Array, turns: Turns, back: bool = False) -> jax.Array:
    """U X Vᵀ, or with `back` Uᵀ X V, for block-diagonal U and V of which either may be None."""
    left, right = (turn.mT if back and turn is not None else turn for turn in turns)
    rows, columns = matrix.shape
    if left is not None:
        matrix = matmul(left, matrix.reshape(len(left), -1, columns))
    if right is not None:
        matrix = matmul(matrix.reshape(rows, len(right), -1).swapaxes(0, 1), right.mT).swapaxes(
            0, 1
        )
    return matrix.reshape(rows, columns)


def refreshed(pair: Pair) -> tuple[Pair, Turns]:
    """Both sides in better bases, and the turns that lead there from the old ones."""
    left, right = pair
    refresh: Callable = jax.vmap(_refreshed_block)
    if left.bases is None:
        right, turn = refresh(*right)
        return (left, right), (None, turn)
    if left.statistics.shape[1:] != right.statistics.shape[1:]:
        (left, left_turn), (right, right_turn) = refresh(*left), refresh(*right)
        return (left, right), (left_turn, right_turn)
    # Equal blocks are one batch, which halves the time to compile.
    both = refresh(*jax.tree.map(lambda *sides: jnp.concatenate(sides), left, right))
    count = len(left.statistics)
    left, left_turn = jax.tree.map(lambda blocks: blocks[:count], both)
    right, right_turn = jax.tree.map(lambda blocks: blocks[count:], both)
    return (left, right), (left_turn, right_turn)


def _refreshed_block(statistic: jax.Array, basis: jax.Array) -> tuple[Factors, jax.Array]:
    """One step of orthogonal iteration, which is far cheaper than an eigendecomposition."""
    identity = jnp.eye(len(basis), dtype=basis.dtype)
    # The shift leaves directions in place that a rank-deficient statistic says nothing about.
    shift = jnp.finfo(basis.dtype).eps ** 0.75
    shifted = statistic / positive_or(jnp.trace(statistic), 1) + shift * identity
    # The sort is stable, so a block's padding stays at its end.
    largest_first = jnp.argsort(-statistic.diagonal())
    new = orthonormal_rows(matmul(shifted[largest_first], basis))
    turn = matmul(new, basis.T)
    statistic = matmul(matmul(turn, statistic), turn.T)
    # Rounding can leave a tiny eigenvalue negative.
    return Factors(jnp.where(identity == 1, jnp.abs(statistic), statistic), new), turn
