"""The point to evaluate, for optimizers that keep the parameters somewhere else."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core.dtypes import wide_dtype

# These links pass finite updates on.
_PASSING_LINKS = (optax.ZeroNansState, optax.SnapshotState, optax.MonitorState)
# These wrappers emit either what the optimizer inside them does, or nothing.
_FAITHFUL_WRAPPERS = (
    optax.ApplyIfFiniteState,
    optax.InjectHyperparamsState,
    optax.InjectStatefulHyperparamsState,
    optax.MaskedState,
    optax.MultiStepsState,
    optax.PartitionState,
)


class NesterovState(NamedTuple):
    """The parameters stand at theta + offset."""

    step: jax.Array
    offset: optax.Updates


class ScaleByNesterovState(NamedTuple):
    """As `NesterovState`, but a later link may still apply the learning rate to the offset."""

    step: jax.Array
    offset: optax.Updates


class HiddenThetaError(ValueError):
    """The state does not tell where the parameters stand in relation to theta."""


class _WayBack(NamedTuple):
    """Theta is `leaf(point, kept)`, for each leaf of the tree that a state has kept."""

    kept: Any
    leaf: Callable[[jax.Array, jax.Array], jax.Array]


def eval_params(params: optax.Params, state: optax.OptState) -> optax.Params:
    """The parameters to evaluate, report or save: the book's theta.

    `nesterov` and `rmsprop_nesterov` train at a look-ahead point, `optax.contrib.schedule_free`
    beside its average, and `optax.contrib.sam` at a perturbed point. With any other optimizer
    this returns `params` unchanged.

    Those four must be the last link that changes the update, inside no wrapper but optax's
    plain ones, because their state records the update as it was emitted. Else this refuses.
    """
    for way_back in _ways_back(state, doubt=None):
        params = _stepped_back(params, way_back)
    return params


def _way_back(state: Any) -> _WayBack | None:
    if isinstance(state, NesterovState | ScaleByNesterovState):
        return _WayBack(state.offset, jnp.subtract)
    if isinstance(state, optax.contrib.ScheduleFreeState):
        b1 = _plain(state.b1)
        return _WayBack(state.z, lambda point, z: point + (1 - b1) / b1 * (point - z))
    if isinstance(state, optax.contrib.SAMState) and state.cache is not None:
        is_perturbed = _plain(state.steps_since_sync) > 0
        return _WayBack(state.cache, lambda point, cache: jnp.where(is_perturbed, cache, point))
    return None


def _plain(number: Any) -> jax.Array:
    """NNX wraps each array of a state."""
    return jax.tree.leaves(number)[0]


def _is_chain(state: Any) -> bool:
    """`optax.chain` and `optax.named_chain` keep their links' states in order, in these."""
    return type(state) in (tuple, OrderedDict)


def _children(node: Any) -> list:
    if _is_chain(node):  # Flattening would skip a link whose state is None.
        return list(node.values() if isinstance(node, dict) else node)
    children = jax.tree.leaves(node, is_leaf=lambda child: child is not node)
    return [child for child in children if child is not node]


def _passes_on(link: Any) -> bool:
    if _is_chain(link):  # An empty tuple is also the state of many a link of a user's own.
        return bool(link) and all(map(_passes_on, _children(link)))
    return isinstance(link, _PASSING_LINKS)


def _ways_back(node: Any, doubt: str | None) -> Iterator[_WayBack]:
    """`doubt` names what may have changed this node's update on its way out."""
    if way_back := _way_back(node):
        if doubt:
            raise HiddenThetaError(
                f"eval_params cannot recover theta, because {doubt} may rescale, clip or freeze "
                "the update. Make the optimizer that looks ahead the last link, with the learning "
                "rate, clipping and weight decay before it, and split leaves by optax.partition."
            )
        yield way_back
    children = _children(node)
    for index, child in enumerate(children):
        if _is_chain(node):
            is_last = all(map(_passes_on, children[index + 1 :]))
            yield from _ways_back(child, doubt if is_last else "a later link in the chain")
        elif isinstance(node, optax.PartitionState):
            for group in node.inner_states.values():
                yield from _ways_back(group, doubt)
        else:
            is_faithful = isinstance(node, _FAITHFUL_WRAPPERS)
            wrapper = f"the wrapper whose state is a {type(node).__name__}"
            yield from _ways_back(child, doubt if is_faithful else wrapper)


def _by_path(tree: Any) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _stepped_back(params: optax.Params, way_back: _WayBack) -> optax.Params:
    # By path, because masks leave holes, and NNX wraps state and parameters in different types.
    points, kept = _by_path(params), _by_path(way_back.kept)
    try:
        chex.assert_trees_all_equal_shapes(kept, {path: jnp.asarray(points[path]) for path in kept})
    except (KeyError, AssertionError) as error:
        raise HiddenThetaError(
            "eval_params: the look-ahead in this state does not have the structure of params. "
            "Wrappers that reshape the tree, such as optax.flatten and optax.lookahead, hide "
            "theta: remove the wrapper, or use an optimizer without look-ahead."
        ) from error

    def step_back(path: tuple, point: Any) -> Any:
        if (leaf := kept.get(jax.tree_util.keystr(path))) is None:
            return point
        wide = wide_dtype(point)
        theta = way_back.leaf(jnp.asarray(point, wide), jnp.asarray(leaf, wide))
        return theta.astype(jnp.result_type(point))

    return jax.tree.map_with_path(step_back, params)
