"""Which axes of each leaf make up a layer's matrix, and which only count layers.

A leading axis counts layers if all the arrays of a module start with it. Of the other axes, a
layer's bias shows which are its outputs. Without a bias, a layer has the shape of a matrix, a
convolution or attention heads, and any axes before those count layers too, so that none mix.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import optax
from numpy.lib.array_utils import normalize_axis_tuple

Path = tuple[str, ...]
Shape = tuple[int, ...]
Sides = tuple[tuple[int, ...], tuple[int, ...]]

# What Flax and Equinox call a layer's vectors, which have several axes in attention.
_VECTOR_NAMES = {"bias", "scale"}


class MatrixAxes(NamedTuple):
    """The axes of a leaf that form a matrix. Any others count separate matrices.

    Attributes:
        rows: The axis or axes of one side.
        columns: Those of the other side.
    """

    rows: int | Sequence[int] = 0
    columns: int | Sequence[int] = 1


def path_of(keys: Sequence[Any]) -> Path:
    """The steps of a leaf's path as text, whatever kinds of container they lead through."""
    text = jax.tree_util.keystr(tuple(keys), simple=True, separator="/")
    return tuple(text.split("/")) if keys else ()


def name_of(path: Path) -> str:
    return "/".join(path) or "params"


def matrix_axes(params: Any, axes: Any) -> list[Sides | None]:
    """For each leaf the axes of its two sides, or None for no matrix. `axes` is the user's."""
    leaves = [(path_of(keys), leaf.shape) for keys, leaf in jax.tree.leaves_with_path(params)]
    if not leaves:
        return []
    given = _given(params, axes)
    depths = _stack_depths(leaves)
    biases = {_module(path): shape for path, shape in leaves if _own_name(path) == "bias"}
    chosen = []
    for (path, shape), depth in zip(leaves, depths):
        choice = next((given[prefix] for prefix in _prefixes(path) if prefix in given), "auto")
        if choice == "auto" and _own_name(path) not in _VECTOR_NAMES:
            bias = biases.get(_module(path), ())
            choice = _from_bias(shape, depth, bias) or _from_shape(shape, depth)
        is_matrix = choice not in (None, "auto") and len(shape) > 1
        chosen.append(_checked(choice, path, shape) if is_matrix else None)
    return chosen


def _prefixes(path: Path) -> list[Path]:
    return [path[:length] for length in range(len(path), -1, -1)]


def _unboxed(path: Path) -> Path:
    """Without the last step, where it only leads into an NNX variable or one of linen's boxes."""
    return path[:-1] if path[-1:] == ("value",) else path


def _module(path: Path) -> Path:
    return _unboxed(path)[:-1]


def _own_name(path: Path) -> str:
    return "".join(_unboxed(path)[-1:])


def _cut(shape: Shape, depth: int, at: int) -> Sides:
    layer_axes = tuple(range(depth, len(shape)))
    return layer_axes[:at], layer_axes[at:]


def _from_bias(shape: Shape, depth: int, bias: Shape) -> Sides | None:
    """Flax puts a layer's outputs last, and Equinox first."""
    layer, outputs = shape[depth:], bias[depth:]
    if not 0 < len(outputs) < len(layer):
        return None
    if layer[-len(outputs) :] == outputs:
        return _cut(shape, depth, -len(outputs))
    return _cut(shape, depth, 1) if outputs == (layer[0], *[1] * (len(layer) - 2)) else None


def _from_shape(shape: Shape, depth: int) -> Sides | None:
    """The reading of a shape whose first `depth` axes are known to count layers."""
    match shape[depth:]:
        case () | (_,):
            return None
        case (_, _):
            return _cut(shape, depth, 1)
        case (outputs, _, height, width) if height == width < outputs:  # Equinox's convolution
            return _cut(shape, depth, 1)
        case (height, width, _, _) if height == width:  # Flax's
            return _cut(shape, depth, -1)
        case (count, size, features) if count * size == features:  # From attention heads
            return _cut(shape, depth, -1)
        # To the heads of a query, a key or a value, or of all three at once
        case (features, *heads) if heads[-1] < features and math.prod(heads) <= 3 * features:
            return _cut(shape, depth, 1)
    return _from_shape(shape, depth + 1)


def _stack_depths(leaves: list[tuple[Path, Shape]]) -> list[int]:
    """For each leaf, how many leading axes it shares as a stack with the rest of a module."""
    members: dict[Path, list[int]] = {}
    for index, (path, _) in enumerate(leaves):
        for module in _prefixes(path):
            members.setdefault(module, []).append(index)
    depths = [0] * len(leaves)
    for module in sorted(members, key=len):
        indices = members[module]
        while _is_stack([(leaves[i][0], leaves[i][1][depths[i] :]) for i in indices]):
            for index in indices:
                depths[index] += 1
    return depths


def _is_stack(leaves: list[tuple[Path, Shape]]) -> bool:
    """Whether the arrays start with the same axis, and one shows that it is no part of a layer."""
    shapes = {shape for _, shape in leaves}
    if len({shape[:1] for shape in shapes}) > 1 or any(math.prod(s[1:]) <= 1 for s in shapes):
        return False
    readings = [_from_shape(shape, 0) for shape in shapes]
    has_stacked_matrices = any(sides and sides[0][0] > 0 for sides in readings)
    has_stacked_vectors = any(_own_name(path) in _VECTOR_NAMES for path, _ in leaves) or any(
        len(shape) > 2 and (shape[0], shape[-1]) in shapes for shape in shapes
    )
    return len(leaves) > 1 and (has_stacked_matrices or has_stacked_vectors)


def called_on(params: Any, choices: Any) -> Any:
    """A tree of choices, from the tree or a function that makes it. An Equinox model is a tree."""
    is_function = callable(choices) and jax.tree_util.all_leaves([choices])
    return choices(params) if is_function else choices


def _given(params: Any, axes: Any) -> dict[Path, Any]:
    """The user's choices, each under the path of the leaf or module that it is for."""
    if axes is None:
        return {}

    def is_choice(node: Any) -> bool:
        return node is None or isinstance(node, MatrixAxes | optax.contrib.MuonDimensionNumbers)

    def is_absent(node: Any) -> bool:
        return node is None or isinstance(node, optax.MaskedNode)

    choices = jax.tree.leaves_with_path(called_on(params, axes), is_leaf=is_choice)
    paths = [path_of(keys) for keys, _ in jax.tree.leaves_with_path(params, is_leaf=is_absent)]
    known = {prefix for path in paths for prefix in _prefixes(path)}
    masked_out = set(paths) - {path_of(keys) for keys, _ in jax.tree.leaves_with_path(params)}
    given = {path_of(keys): choice for keys, choice in choices}
    for path, choice in given.items():
        if not (is_choice(choice) or (isinstance(choice, str) and choice == "auto")):
            raise TypeError(
                f"axes has {choice!r} for {name_of(path)}. Give jb.MatrixAxes(rows, columns), "
                'optax\'s MuonDimensionNumbers, "auto", or None for Adam.'
            )
        if path not in known and masked_out.isdisjoint(_prefixes(path)):
            raise ValueError(
                f"axes names {name_of(path)}, which is not among the parameters. "
                f"Their names are like {name_of(paths[0])}."
            )
    return given


def _checked(choice: Any, path: Path, shape: Shape) -> Sides | None:
    try:
        rows, columns = (normalize_axis_tuple(side, len(shape)) for side in choice)
        normalize_axis_tuple(rows + columns, len(shape))
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{choice} does not fit {name_of(path)}, of shape {shape}: {error}."
        ) from None
    sides = (math.prod(shape[axis] for axis in side) for side in (rows, columns))
    return (rows, columns) if min(sides) > 1 and 0 not in shape else None
