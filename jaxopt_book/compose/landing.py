"""Put a parameter on the bound that a method's step reaches, even if later links shorten that step.

A fraction of each step would approach the bound without ever making it active. optax passes nothing
between links but their states, so for one update each method's state also holds its step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.masks import fill_holes
from jaxopt_book.compose.states import states_of
from jaxopt_book.objectives.feasible import Face
from jaxopt_book.parts.method import MethodState


class MemoryWithStep(NamedTuple):
    """Replaces `MethodState.memory` during an update, and asks the method to record its step."""

    memory: Any
    step: optax.Updates


def update_onto_bounds(
    update: Callable[[optax.OptState], tuple], state: optax.OptState, params: Any, face: Face
) -> tuple[optax.Updates, optax.OptState]:
    """`update(state)`, with a method's whole step in each entry where that ends on a bound."""

    def add_step(inner: MethodState) -> MethodState:
        return inner._replace(
            memory=MemoryWithStep(inner.memory, optax.tree.zeros_like(inner.grad))
        )

    updates, state = update(_map_methods(add_step, state))
    for inner in states_of(MethodState, state):
        steps = fill_holes(inner.memory.step, optax.tree.zeros_like(params))
        ends = face.landing(params, steps)
        updates = jax.tree.map(_select_step, updates, steps, ends, face.lower, face.upper)
    return updates, _map_methods(lambda inner: inner._replace(memory=inner.memory.memory), state)


def _map_methods(function: Callable, state: optax.OptState) -> optax.OptState:
    def is_method(node: Any) -> bool:
        return isinstance(node, MethodState)

    return jax.tree.map(
        lambda node: function(node) if is_method(node) else node, state, is_leaf=is_method
    )


def _select_step(update: Any, step: Any, end: Any, lower: Any, upper: Any) -> jax.Array:
    # An update of zero, as for a frozen leaf or a micro-batch, stays zero.
    reaches_lower = (step < 0) & (update < 0) & (end <= lower)
    reaches_upper = (step > 0) & (update > 0) & (end >= upper)
    return jnp.where(reaches_lower | reaches_upper, step.astype(update.dtype), update)
