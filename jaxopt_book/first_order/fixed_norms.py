"""The norm-preserving update: each chosen matrix stays on the sphere on which it began."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.states import or_placeholder
from jaxopt_book.core.trees import positive_or, squared
from jaxopt_book.parts.kronecker.axes import called_on, matrix_axes


class FixedNormsState(NamedTuple):
    """By the number of their leaf, the norms with which the chosen matrices began."""

    norms: dict[str, jax.Array]


def fixed_norms(mask: Any, axes: Any) -> optax.GradientTransformation:
    """A last link, which rescales each matrix after its step. One that began at zero is free."""

    def norms_of(tree: Any) -> dict[str, jax.Array]:
        leaves = jax.tree.leaves(tree)
        if not leaves:
            return {}
        chosen = jax.tree.leaves(jax.tree.broadcast(called_on(tree, mask), tree))
        return {
            str(number): jnp.sqrt(squared(leaves[number]).sum(sides[0] + sides[1], keepdims=True))
            for number, sides in enumerate(matrix_axes(tree, axes))
            if sides and chosen[number]
        }

    def init(params: optax.Params) -> FixedNormsState:
        return FixedNormsState(or_placeholder(norms_of(params)))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, FixedNormsState]:
        if params is None:
            raise ValueError("keep_norms needs the parameters: call update(grads, state, params).")
        moved = optax.tree.add(params, updates)
        steps, structure = jax.tree.flatten(updates)
        points = jax.tree.leaves(moved)
        for key, norms in norms_of(moved).items():
            shrink = positive_or(state.norms[key] / norms, 1)
            steps[int(key)] += (shrink - 1).astype(steps[int(key)].dtype) * points[int(key)]
        return jax.tree.unflatten(structure, steps), state

    return optax.GradientTransformation(init, update)
