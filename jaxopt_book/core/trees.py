"""Algebra on pytrees, at full precision on every device.

Elementwise results keep the dtypes of the first tree. Reductions take real trees of one dtype.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from jaxopt_book.core.platform import on_cpu

_TINY_LEAF, _SMALL_LEAF = 256, 4096

matmul = functools.partial(jnp.matmul, precision="highest")


def leafwise(function: Callable) -> Callable:
    """The function over trees, with keywords shared. It is traced once for each shape of leaf."""
    leaf = jax.jit(function, inline=True)
    return lambda *trees, **shared: jax.tree.map(functools.partial(leaf, **shared), *trees)


def _scale_leaf(factor: ArrayLike, x: jax.Array) -> jax.Array:
    return jnp.asarray(factor, x.dtype) * x


add = leafwise(lambda x, y: x + y.astype(x.dtype))
sub = leafwise(lambda x, y: x - y.astype(x.dtype))
mul = leafwise(lambda x, y: x * y.astype(x.dtype))
div = leafwise(lambda x, y: x / y.astype(x.dtype))
squared = leafwise(lambda x: (x * x.conj()).real)
_scaled = leafwise(lambda x, *, factor: _scale_leaf(factor, x))
_added = leafwise(lambda x, y, *, b: x + _scale_leaf(b, y).astype(x.dtype))
_mixed = leafwise(lambda x, y, *, a, b: _scale_leaf(a, x) + _scale_leaf(b, y).astype(x.dtype))


def scale(factor: ArrayLike, tree: Any) -> Any:
    """factor * x."""
    return _scaled(tree, factor=factor)


def add_scale(tree: Any, factor: ArrayLike, other: Any) -> Any:
    """x + factor * y."""
    return _added(tree, other, b=factor)


def weighted_sum(a: ArrayLike, tree: Any, b: ArrayLike, other: Any) -> Any:
    """a * x + b * y."""
    return _mixed(tree, other, a=a, b=b)


def moving_average(average: Any, new: Any, decay: ArrayLike) -> Any:
    """decay * average + (1 - decay) * new."""
    return weighted_sum(decay, average, 1 - decay, new)


def _joins(leaves: list) -> list[bool]:
    is_small = [jnp.size(leaf) < _SMALL_LEAF for leaf in leaves]
    # Flattening a sharded leaf would move it between devices.
    return is_small if sum(is_small) > 1 and jax.device_count() == 1 else [False] * len(leaves)


def merged(tree: Any) -> list[jax.Array]:
    """The leaves, with the small ones joined into one, which takes fewer kernels to work on."""
    leaves = jax.tree.leaves(tree)
    joins = _joins(leaves)
    if not (small := list(itertools.compress(leaves, joins))):
        return leaves
    shared = dtype(small)
    joined = jax.lax.concatenate([jnp.ravel(leaf).astype(shared) for leaf in small], 0)
    return [joined, *(leaf for leaf, is_joined in zip(leaves, joins) if not is_joined)]


def unmerged(arrays: list[jax.Array], like: Any) -> Any:
    """Undo `merged` for a tree like this one."""
    leaves, structure = jax.tree.flatten(like)
    joins, rest = _joins(leaves), iter(arrays)
    sizes = [jnp.size(leaf) for leaf in itertools.compress(leaves, joins)]
    small = iter(jax.lax.split(next(rest), sizes) if sizes else ())
    leaves = [
        next(small).reshape(jnp.shape(leaf)) if is_joined else next(rest)
        for leaf, is_joined in zip(leaves, joins)
    ]
    return jax.tree.unflatten(structure, leaves)


def dot(a: Any, b: Any) -> jax.Array:
    """The inner product."""
    return functools.reduce(
        jnp.add, [jnp.sum(x * y) for x, y in zip(merged(a), merged(b), strict=True)]
    )


def norm(tree: Any) -> jax.Array:
    """The Euclidean norm."""
    return jnp.sqrt(dot(tree, tree))


def largest(tree: Any) -> jax.Array:
    """The largest magnitude of any entry."""
    peaks = [jnp.max(jnp.abs(leaf), initial=0) for leaf in merged(tree)]
    return functools.reduce(jnp.maximum, peaks)


def all_finite(tree: Any) -> jax.Array:
    """Whether no entry is NaN or infinite."""
    # 0 * inf is NaN, and sums are far faster than reductions of booleans.
    sums = (jnp.sum(0 * leaf) for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, map(jnp.isfinite, sums))


@custom_vmap
def _lanes(condition: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether the condition holds in any lane of a vmap, and if so, whether in this one."""
    return condition, jnp.ones_like(condition)


@_lanes.def_vmap
def _(_size: int, _is_batched: Any, condition: jax.Array) -> tuple[tuple, tuple[bool, bool]]:
    return (_lanes(condition.any())[0], condition), (False, True)


def in_any_lane(condition: jax.Array) -> jax.Array:
    """The condition, or under vmap whether it holds anywhere, which keeps a `cond` a branch."""
    return _lanes(condition)[0]


def when(condition: jax.Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` if the condition holds. Unlike `lax.cond`, it saves the work under vmap too."""
    anywhere, here = _lanes(condition)
    return jax.lax.cond(anywhere, lambda: where(here, compute(), otherwise), lambda: otherwise)


def when_reading(
    tree: Any, condition: jax.Array, compute: Callable[[], Any], otherwise: Any
) -> Any:
    """`when`, for a computation that only reads a tree. A branch pays only if that takes long."""
    if on_cpu() and size(tree) >= _TINY_LEAF:
        return when(condition, compute, otherwise)
    return where(condition, compute(), otherwise)


def where(condition: jax.Array, a: Any, b: Any) -> Any:
    """The first tree if the condition holds, and else the second."""
    return jax.tree.map(functools.partial(jnp.where, condition), a, b)


def row(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` for an index that is not negative, and past the end the last row."""
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def size(tree: Any) -> int:
    """The number of entries."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(tree))


def dtype(tree: Any) -> np.dtype:
    """The dtype that the leaves share."""
    return jnp.result_type(*jax.tree.leaves(tree) or [jnp.float32])


def zero_like(tree: Any) -> jax.Array:
    """A scalar zero of the tree's dtype."""
    return jnp.zeros([], dtype(tree))


def positive_or(value: jax.Array, fallback: Any) -> jax.Array:
    """The value if it is positive and finite."""
    return jnp.where((value > 0) & (value < jnp.inf), value, fallback)


def power_of_two(value: jax.Array) -> jax.Array:
    """The power of two at or below a magnitude, or 1 for none. Scaling by it rounds nothing."""
    info = jnp.finfo(value.dtype)
    bits = jax.lax.bitcast_convert_type(jnp.abs(value), jnp.dtype(f"uint{info.bits}"))
    exponent_alone = bits >> info.nmant << info.nmant
    return positive_or(jax.lax.bitcast_convert_type(exponent_alone, value.dtype), 1)


@jax.custom_jvp
def safe_sqrt(x: jax.Array) -> jax.Array:
    """With a derivative of 0 at zero, so that an entry without a gradient spoils no other's."""
    return jnp.sqrt(x)


@safe_sqrt.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    y = safe_sqrt(*primals)
    return y, tangents[0] * jnp.where(y == 0, 0, 0.5 / jnp.where(y == 0, 1, y))
