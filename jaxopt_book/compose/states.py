"""What can be read from the state of any chain."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.parts.method import MethodState


def states_of(kind: Any, state: optax.OptState) -> list:
    """The states of one type, at any depth."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def last_evaluation(state: optax.OptState) -> Any:
    """The state whose `value` and `grad` belong to the new parameters, if there is one.

    Only the very last link qualifies: anything after or around it may change the step.
    """
    while type(state) is tuple and state:
        state = state[-1]
    return state if isinstance(state, MethodState | optax.ScaleByZoomLinesearchState) else None


def evaluations_between(before: optax.OptState, after: optax.OptState) -> jax.Array:
    """How often one update evaluated the objective, as far as its links report that."""
    ours = zip(states_of(MethodState, before), states_of(MethodState, after))
    theirs = states_of(
        optax.ScaleByZoomLinesearchState | optax.ScaleByBacktrackingLinesearchState, after
    )
    counts = [new.evaluations - old.evaluations for old, new in ours]
    counts += [jnp.asarray(search.info.num_linesearch_steps, jnp.int32) for search in theirs]
    return sum(counts, jnp.int32(0))


def or_placeholder(arrays: dict) -> Any:
    """For a part of a state that does not mirror the parameters: its arrays, or one leaf for none.

    `optax.tree_map_params` calls `init` on a tree with no leaves, and maps over what it gets. A
    leaf there stands for the whole part, where an empty dict would not match it.
    """
    return arrays or jnp.zeros([], jnp.int32)
