"""From leaves to stacks of equal matrices, cut into blocks that bound memory and time."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core.coordinates import working_dtype
from jaxopt_book.parts.kronecker.axes import Sides, matrix_axes

# A side this short costs too little to be worth cutting.
_CHEAP_SIDE = 256
# A side this many times the other, as a vocabulary is, would cost more to rotate than it gains.
_LOPSIDED = 16


class Side(NamedTuple):
    """A side of a matrix, rotated within equal blocks, or not at all if there are none."""

    length: int
    blocks: int

    @property
    def block_length(self) -> int:
        return -(-self.length // self.blocks)

    @property
    def padding(self) -> int:
        return -self.length % (self.blocks or 1)


class Layout(NamedTuple):
    """How a leaf is a stack of matrices, each with its longer side as rows.

    Attributes:
        shape: The leaf's, with a last axis of 2 if it is complex.
        order: Its axes: those that count matrices, those of the rows, those of the columns.
        sides: The rows and the columns.
        group: The same for all leaves whose matrices can be stacked together.
    """

    shape: tuple[int, ...]
    order: tuple[int, ...]
    sides: tuple[Side, Side]
    group: str

    @property
    def stack_shape(self) -> tuple[int, int, int]:
        rows, columns = (side.length for side in self.sides)
        return math.prod(self.shape) // (rows * columns), rows, columns

    def to_stack(self, leaf: jax.Array) -> jax.Array:
        return leaf.transpose(self.order).reshape(self.stack_shape)

    def from_stack(self, stack: jax.Array) -> jax.Array:
        ordered = stack.reshape([self.shape[axis] for axis in self.order])
        return ordered.transpose([self.order.index(axis) for axis in range(len(self.order))])


def layouts(params: Any, axes: Any, max_dim: int) -> list[Layout | None]:
    """For each leaf, or None for one that holds no matrix."""
    return [
        chosen and _layout(leaf, chosen, max_dim)
        for leaf, chosen in zip(jax.tree.leaves(params), matrix_axes(params, axes))
    ]


def groups(layouts: list[Layout | None]) -> dict[str, dict[int, Layout]]:
    """The layouts by group, and within it by the number of their leaf."""
    found: dict[str, dict[int, Layout]] = {}
    for index, layout in enumerate(layouts):
        if layout:
            found.setdefault(layout.group, {})[index] = layout
    return found


def _layout(leaf: jax.Array, axes: Sides, max_dim: int) -> Layout:
    shape = leaf.shape
    if jnp.issubdtype(leaf.dtype, jnp.complexfloating):
        shape, axes = (*shape, 2), (axes[0], (*axes[1], len(shape)))

    def length(side: tuple[int, ...]) -> int:
        return math.prod(shape[axis] for axis in side)

    rows, columns = sorted(axes, key=length, reverse=True)
    stack = tuple(axis for axis in range(len(shape)) if axis not in rows + columns)
    long, short = length(rows), length(columns)
    group = f"{long}x{short}_{working_dtype(leaf)}"
    return Layout(shape, stack + rows + columns, _sides(long, short, max_dim), group)


def _sides(long: int, short: int, max_dim: int) -> tuple[Side, Side]:
    longest_block = min(max(short, _CHEAP_SIDE), max_dim)
    long_blocks, short_blocks = (-(-length // longest_block) for length in (long, short))
    is_lopsided = long_blocks > 1 and long >= _LOPSIDED * short
    return Side(long, 0 if is_lopsided else long_blocks), Side(short, short_blocks)
