"""Arrays that are split over devices, above all explicitly, where JAX refuses to guess a layout."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.flatten_util import ravel_pytree


def is_explicit(tree: Any) -> bool:
    """Whether the type of any leaf says that it is split over devices."""
    return any(any(jax.typeof(leaf).sharding.spec) for leaf in jax.tree.leaves(tree))


def _layouts(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.typeof(leaf).sharding, tree)


def gathered(tree: Any) -> Any:
    """The tree, whole on every device."""

    def gather(leaf: Any) -> Any:
        whole = jax.typeof(leaf).sharding.update(spec=jax.sharding.PartitionSpec())
        return jax.sharding.reshard(leaf, whole) if is_explicit(leaf) else leaf

    return jax.tree.map(gather, tree)


def ravel(tree: Any) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
    """`ravel_pytree`: one vector, whole on every device, and the way back to the tree's layout."""
    flat, unravel = ravel_pytree(gathered(tree))

    def split(leaf: jax.Array, model: Any) -> jax.Array:
        return jax.sharding.reshard(leaf, _layouts(model)) if is_explicit(model) else leaf

    return flat, lambda vector: jax.tree.map(split, unravel(vector), tree)


def in_any_layout(function: Callable, *arguments: Any, like: Any) -> Any:
    """`function(*arguments)` with the compiler choosing layouts, and results laid out as `like`."""
    if not is_explicit(like):
        return function(*arguments)
    mesh = next(leaf for leaf in jax.tree.leaves(_layouts(like)) if any(leaf.spec)).mesh
    layouts = jax.tree.map(lambda leaf: jax.NamedSharding(mesh, leaf.spec), _layouts(like))
    return jax.sharding.auto_axes(function, out_sharding=layouts)(*arguments)


def laid_out_as(tree: Any, like: Any, always: jax.Array) -> Any:
    """Lead the compiler, where it may choose, to split each leaf as its model is split.

    It gives one layout to both sides of a selection. `always` is true, in a way that it cannot see.
    """
    if jax.device_count() == 1 or is_explicit(like):
        return tree
    return jax.tree.map(lambda leaf, model: jax.numpy.where(~always, model, leaf), tree, like)


def split_like(tree: Any, models: list) -> Any:
    """Arrays with their last axis split over the devices that the first split model is split over.

    An array whose last axis does not divide among them stays whole.
    """
    layouts = (
        jax.typeof(leaf).sharding if isinstance(leaf, jax.core.Tracer) else leaf.sharding
        for leaf in models
    )
    layout = next((one for one in layouts if any(getattr(one, "spec", ()))), None)
    if layout is None:
        return tree
    names = tuple(jax.tree.leaves(tuple(layout.spec)))
    shares = math.prod(layout.mesh.shape[name] for name in names)
    place = jax.sharding.reshard if is_explicit(models) else jax.device_put

    def split(leaf: jax.Array) -> jax.Array:
        last = None if leaf.shape[-1] % shares else names
        spec = jax.sharding.PartitionSpec(*[None] * (leaf.ndim - 1), last)
        return place(leaf, layout.update(spec=spec))

    return jax.tree.map(split, tree)
