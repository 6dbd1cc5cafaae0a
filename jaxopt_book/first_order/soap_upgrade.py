"""States that `soap` saved before release 0.5.0, in which each leaf had factors of its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core.trees import matmul
from jaxopt_book.first_order.soap import SoapState
from jaxopt_book.parts.kronecker.factors import Factors
from jaxopt_book.parts.kronecker.layout import Layout, groups, layouts

SAVED_MAX_DIM = 256


def upgrade_soap_state(
    restore: Callable[[Any], Any],
    like: Any,
    params: optax.Params,
    *,
    saved_max_dim: int = SAVED_MAX_DIM,
    axes: Any = None,
) -> Any:
    """Load a checkpoint that holds a state of `soap` from before release 0.5.0.

    The step count and both moments carry over. So do the statistics and basis of each side that
    is still rotated as a whole. Other sides learn theirs anew, by their next refresh.

    Args:
        restore: Reads the checkpoint into a target, as `lambda target: from_bytes(target, data)`.
        like: A fresh copy of what was saved: `tx.init(params)`, or a whole training state.
        params: The parameters. Only their shapes and dtypes are used.
        saved_max_dim: The `max_dim` with which the state was saved.
        axes: The optimizer's `axes`, if you now give it any.

    Returns:
        A tree like `like`, with the saved values.
    """
    originals = dict(jax.tree.leaves_with_path(params))

    def is_soap(node: Any) -> bool:
        return isinstance(node, SoapState)

    def as_it_was(node: Any) -> Any:
        if not is_soap(node):
            return node
        factors = jax.tree.map(lambda leaf: _old_factors(leaf, saved_max_dim), node.first_moment)
        return node._replace(factors=factors)

    def as_it_is(fresh: Any, saved: Any) -> Any:
        if not is_soap(fresh):
            return saved
        # The moments tell which leaves a masked optimizer sees, but not which are complex.
        seen = jax.tree.map_with_path(originals.get, fresh.first_moment)
        return _converted(saved, fresh, layouts(seen, axes, saved_max_dim), saved_max_dim)

    saved = restore(jax.tree.map(as_it_was, like, is_leaf=is_soap))
    return jax.tree.map(as_it_is, like, saved, is_leaf=is_soap)


def _old_shape(shape: tuple[int, ...], max_dim: int) -> tuple[int, ...]:
    """The tensor as which a leaf was preconditioned, or () for Adam."""
    if sum(length > 1 for length in shape) < 2 or 0 in shape:
        return ()
    inputs = [shape[0]]
    for length in shape[1:-1]:
        merged = inputs[-1] * length
        inputs[-1:] = [merged] if merged <= max_dim else [inputs[-1], length]
    return (*inputs, shape[-1])


def _old_factors(leaf: jax.Array, max_dim: int) -> Factors:
    lengths = enumerate(_old_shape(leaf.shape, max_dim))
    by_axis: Any = {axis: jnp.zeros((n, n), leaf.dtype) for axis, n in lengths if 1 < n <= max_dim}
    return Factors(by_axis, dict(by_axis))  # type: ignore[arg-type]


def _converted(
    saved: SoapState, fresh: SoapState, leaf_layouts: list[Layout | None], max_dim: int
) -> SoapState:
    means, structure = jax.tree.flatten(saved.first_moment)
    variances = jax.tree.leaves(saved.second_moment)
    old = jax.tree.leaves(saved.factors, is_leaf=lambda node: isinstance(node, Factors))
    factors: Any = fresh.factors
    kept: dict[int, set[int]] = {}
    for name, members in groups(leaf_layouts).items():
        pair, first = list(factors[name]), 0
        for index, layout in members.items():
            for side, axis in _unchanged_sides(layout, max_dim).items():
                statistic, basis = old[index].statistics.get(axis), old[index].bases.get(axis)
                bases = pair[side].bases
                if basis is not None and bases is not None and bases.shape[1] == 1:
                    new = Factors(matmul(matmul(basis.T, statistic), basis), basis.T)
                    pair[side] = jax.tree.map(
                        lambda a, b, n=first: a.at[n, 0].set(b), pair[side], new
                    )
                    kept.setdefault(index, set()).add(axis)
            first += layout.stack_shape[0]
        factors = factors | {name: tuple(pair)}

    for index, place in enumerate(leaf_layouts):
        dropped = {
            a: basis for a, basis in old[index].bases.items() if a not in kept.get(index, ())
        }
        squared_cosines = jax.tree.map(jnp.square, dropped)
        means[index] = _moved(means[index], dropped, place, max_dim)
        variances[index] = _moved(variances[index], squared_cosines, place, max_dim)
    return SoapState(
        saved.step,
        jax.tree.unflatten(structure, means),
        jax.tree.unflatten(structure, variances),
        factors,
    )


def _unchanged_sides(layout: Layout, max_dim: int) -> dict[int, int]:
    """For each side that was the old tensor's first or last axis, that axis."""
    count, rows, columns = layout.stack_shape
    old, in_order = _old_shape(layout.shape, max_dim), sorted(layout.order)
    start = layout.order.index(0)
    if count > 1 or list(layout.order[start:] + layout.order[:start]) != in_order:
        return {}
    front, back = (0, 1) if start == 0 else (1, 0)
    ends = {front: 0, back: len(old) - 1}
    return {side: axis for side, axis in ends.items() if old[axis] == (rows, columns)[side]}


def _moved(moment: jax.Array, bases: dict, layout: Layout | None, max_dim: int) -> jax.Array:
    """A moment taken out of these bases, with its entries in today's order."""
    tensor = jnp.reshape(moment, _old_shape(moment.shape, max_dim) or moment.shape)
    for axis, basis in bases.items():
        tensor = jnp.moveaxis(
            jnp.tensordot(tensor, basis, (axis, 1), precision="highest"), -1, axis
        )
    leaf = tensor.reshape(moment.shape)
    return layout.to_stack(leaf).reshape(moment.shape) if layout else leaf
