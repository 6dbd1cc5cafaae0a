"""A tree of many small leaves as one vector, so that work on it compiles once and not for each."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Packing costs a copy at each evaluation. That pays while the mean leaf has fewer entries.
_SMALL_LEAF = 4096


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["vector"], meta_fields=["structure", "shapes"]
)
@dataclasses.dataclass(frozen=True)
class Packed:
    """The leaves of a tree, end to end along the last axis. Axes before it belong to every leaf."""

    vector: Any
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @property
    def sizes(self) -> list[int]:
        return list(map(math.prod, self.shapes))

    def tree(self) -> Any:
        arrays = _library_for([self.vector])
        pieces = arrays.split(arrays.asarray(self.vector), np.cumsum(self.sizes)[:-1], -1)
        shared = self.vector.shape[:-1]
        leaves = [piece.reshape((*shared, *shape)) for piece, shape in zip(pieces, self.shapes)]
        return jax.tree.unflatten(self.structure, _as_jax(leaves))

    def holding(self, tree: Any) -> "Packed":
        """Another tree of this structure, whose leaves may have further axes in front."""
        leaves = jax.tree.leaves(tree)
        arrays, first = _library_for(leaves), leaves[0]
        shared = first.shape[: first.ndim - len(self.shapes[0])]
        rows = [arrays.asarray(x).reshape((*shared, size)) for x, size in zip(leaves, self.sizes)]
        return dataclasses.replace(self, vector=_as_jax([arrays.concatenate(rows, -1)])[0])


def _library_for(arrays: list) -> Any:
    """NumPy for arrays that have values, since JAX would compile a program for each slice."""
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np


def _as_jax(arrays: list) -> list:
    return jax.device_put(arrays) if isinstance(arrays[0], np.ndarray) else arrays


def _is_packed(node: Any) -> bool:
    return isinstance(node, Packed)


def packed(tree: Any) -> Any:
    """The tree as a `Packed` if it has small leaves of one real dtype, and else as it is."""
    leaves, structure = jax.tree.flatten(tree)
    is_uniform = len({leaf.dtype for leaf in leaves}) == 1 and not jnp.iscomplexobj(leaves[0])
    is_small = sum(leaf.size for leaf in leaves) < _SMALL_LEAF * len(leaves)
    # Flattening a sharded leaf would move it between devices.
    if not (len(leaves) > 1 and is_uniform and is_small and jax.device_count() == 1):
        return tree
    return Packed(None, structure, tuple(leaf.shape for leaf in leaves)).holding(tree)


def packed_like(model: Any, tree: Any) -> Any:
    """The tree, with those parts packed that are so in the model."""
    return jax.tree.map(
        lambda node, part: node.holding(part) if _is_packed(node) else part,
        model,
        tree,
        is_leaf=_is_packed,
    )


def unpacked(tree: Any) -> Any:
    """The tree, with each `Packed` in it replaced by the tree that it holds."""
    return jax.tree.map(
        lambda node: node.tree() if _is_packed(node) else node, tree, is_leaf=_is_packed
    )


def leaf_numbers(tree: Any) -> list:
    """For each leaf, its number. For the vector of a `Packed`, that of the leaf in each entry."""
    if _is_packed(tree):
        return [np.repeat(np.arange(len(tree.shapes), dtype=np.int32), tree.sizes)]
    return list(range(len(jax.tree.leaves(tree))))
