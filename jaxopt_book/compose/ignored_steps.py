"""Detect a link after a method that freezes some leaves, when no `bind` has examined the chain.

The method's step in the other leaves assumes that these move too, so the run would settle at a
wrong point. Under jit only the state reaches the next update, and its stored layout has no field
for this, so the check runs in eager updates alone.
"""

import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxopt_book.core.compilation import call_compiled
from jaxopt_book.core.coordinates import to_real


class IgnoredStepCheck:
    """Compares the parameters of each eager update with the step of the update before it."""

    def __init__(self) -> None:
        self._previous: tuple[weakref.ref, np.ndarray] | None = None

    def __call__(self, params: Any, updates: Any, state: Any, new_state: Any) -> None:
        """Raise if one leaf took the whole of the previous step and another took none of it."""
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
        if len(paths) < 2 or not jax.tree.leaves(new_state):
            return
        previous, checksums = self._previous, np.asarray(call_compiled(_checksums, params, updates))
        self._previous = weakref.ref(jax.tree.leaves(new_state)[0]), checksums
        if previous is None or previous[0]() is not jax.tree.leaves(state)[0]:
            return
        current, (before, after_quarter, after) = checksums[0], previous[1]
        is_applied = (current == after) & (after != before)
        # A step so small that a quarter of it rounds away may have been scaled, not discarded.
        is_ignored = (current == before) & (current != after) & (current != after_quarter)
        if is_applied.any() and is_ignored.any():
            raise ValueError(
                f"params{paths[is_ignored.argmax()]} ignored its step while other leaves took "
                "theirs, so this method would converge to a wrong point. Put optax.freeze before "
                "the method, or wrap the whole chain in bind(optimizer, loss_fn), which also takes "
                "bounds."
            )


def _checksums(params: Any, updates: Any) -> jax.Array:
    """A column per leaf, and a row each for none, a quarter and the whole of the step."""

    def checksum(leaf: jax.Array) -> jax.Array:
        words = jax.lax.bitcast_convert_type(to_real(leaf), jnp.uint32)
        return jnp.sum(words ^ (words >> 15), dtype=jnp.uint32)

    points = [optax.apply_updates(params, optax.tree.scale(t, updates)) for t in (0.25, 1.0)]
    return jnp.array([list(map(checksum, jax.tree.leaves(point))) for point in (params, *points)])
