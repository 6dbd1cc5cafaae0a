"""How `soap` and `kl_shampoo` treat each leaf, for a person to check."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core.text import table
from jaxopt_book.first_order.eigenbasis_rules import MAX_DIM
from jaxopt_book.first_order.kl_shampoo import scale_by_kl_shampoo
from jaxopt_book.first_order.soap import scale_by_soap
from jaxopt_book.parts.kronecker.axes import name_of, path_of
from jaxopt_book.parts.kronecker.layout import Layout, Side, layouts


def matrix_summary(params: optax.Params, *, axes: Any = None, max_dim: int = MAX_DIM) -> str:
    """A table of what `soap` and `kl_shampoo` do with each leaf, and the sizes of their states.

    Args:
        params: The parameters, or only their shapes, as `jax.eval_shape` gives them.
        axes: As for `soap`.
        max_dim: As for `soap`.

    Examples:
        >>> layers = {"kernel": jnp.ones((3, 512, 128)), "bias": jnp.ones((3, 128))}
        >>> print(jb.matrix_summary(layers))
        leaf    shape          matrices        rotated
        bias    (3, 128)       none            Adam
        kernel  (3, 512, 128)  3 of 512 x 128  2 blocks of 256, and 128
        Parameters: 0.788 MB. State: 5.11 MB for soap, 4.33 MB for kl_shampoo.
    """
    states = {
        name: jax.eval_shape(make(max_dim=max_dim, axes=axes).init, params)
        for name, make in (("soap", scale_by_soap), ("kl_shampoo", scale_by_kl_shampoo))
    }
    shapes = jax.eval_shape(lambda same: same, params)
    rows = [("leaf", "shape", "matrices", "rotated")]
    for (keys, leaf), layout in zip(
        jax.tree.leaves_with_path(shapes), layouts(shapes, axes, max_dim)
    ):
        rows.append((name_of(path_of(keys)), str(leaf.shape), *_treatment(layout)))
    sizes = ", ".join(f"{_size(state)} for {name}" for name, state in states.items())
    return f"{table(rows)}\nParameters: {_size(shapes)}. State: {sizes}."


def _treatment(layout: Layout | None) -> tuple[str, str]:
    if layout is None:
        return "none", "Adam"
    count, rows, columns = layout.stack_shape
    rotated = [_blocks(side) for side in layout.sides if side.blocks]
    return (
        f"{count} of " * (count > 1) + f"{rows} x {columns}",
        ", and ".join(rotated) if len(rotated) == 2 else f"only {rotated[0]}",
    )


def _blocks(side: Side) -> str:
    return f"{side.blocks} blocks of " * (side.blocks > 1) + str(side.block_length)


def _size(tree: Any) -> str:
    megabytes = sum(x.size * jnp.dtype(x.dtype).itemsize for x in jax.tree.leaves(tree)) / 1e6
    return f"{megabytes:,.0f} MB" if megabytes >= 100 else f"{megabytes:.3g} MB"
