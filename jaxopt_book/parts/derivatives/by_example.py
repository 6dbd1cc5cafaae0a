"""Find the examples in a linear map, so that its matrix costs one reverse pass and not many.

In a curve fit or a regression, residual i depends on the parameters and on data point i alone.
Following the output's first axis backwards through the traced map shows whether that is so, and
gives the map of a single example: the same operations with that axis cut to length 1.
An output that joins several blocks, such as data and a penalty, is followed block by block.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core.jaxprs import parts_of

_ELEMENTWISE = {"add", "add_any", "sub", "mul", "div", "neg", "select_n", "copy"}
_ELEMENTWISE |= {"convert_element_type", "real", "imag", "complex", "conj"}
_SHAPE_SETTINGS = {"broadcast_in_dim": "shape", "reshape": "new_sizes", "slice": "limit_indices"}

# An array by its number, and the axis along which it holds examples, or None if they share it.
_View = tuple[int, int | None]


class _Operation(NamedTuple):
    equation: Any
    inputs: list[int]
    outputs: list[int]


class ExampleMap(NamedTuple):
    """`fn(v, point)` is one example's part of the output, for a row of `points`.

    `saving` is how many times less it costs than the whole map.
    """

    fn: Callable[[Any, Any], jax.Array]
    points: list[jax.Array]
    saving: float


class Block(NamedTuple):
    """Some entries of one output, once that is flattened, and their map if they have one."""

    output: int
    entries: slice
    examples: ExampleMap | None


class _NotSeparableError(Exception):
    pass


class _Program:
    """A traced linear map as a flat list of operations, with its constants worked out."""

    def __init__(self, linear: Callable, x: Any) -> None:
        traced = jax.make_jaxpr(linear)(x)
        self.constants: dict[int, Any] = {}
        self.operations: list[_Operation] = []
        self.shapes = [aval.shape for aval in traced.in_avals]
        self.outputs = self._inline(traced, list(range(len(self.shapes))))

    def _number(self, shape: tuple[int, ...], constant: Any = None) -> int:
        if constant is not None:
            self.constants[len(self.shapes)] = constant
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def _inline(self, traced: Any, inputs: list[int]) -> list[int]:
        constants = [self._number(jnp.shape(c), c) for c in traced.consts]
        known = dict(zip([*traced.constvars, *traced.invars], constants + inputs))

        def read(atom: Any) -> int:
            return self._number(atom.aval.shape, atom.val) if hasattr(atom, "val") else known[atom]

        for equation in traced.eqns:
            inputs = list(map(read, equation.invars))
            if equation.primitive.name == "jit":
                outputs = self._inline(equation.params["jaxpr"], inputs)
            elif all(number in self.constants for number in inputs) and not parts_of(equation):
                values = _apply(equation, [self.constants[number] for number in inputs])
                outputs = [self._number(jnp.shape(value), value) for value in values]
            else:
                outputs = [self._number(variable.aval.shape) for variable in equation.outvars]
                self.operations.append(_Operation(equation, inputs, outputs))
            known.update(zip(equation.outvars, outputs))
        return list(map(read, traced.outvars))

    def size(self, view: _View) -> float:
        shape = self.shapes[view[0]]
        return math.prod(shape) / (1 if view[1] is None else shape[view[1]])


def _keeps_order(equation: Any) -> bool:
    """Whether it only flattens an array, or joins arrays end to end."""
    name, settings = equation.primitive.name, equation.params
    if name == "reshape":
        return len(settings["new_sizes"]) == 1 and settings["dimensions"] is None
    return name == "concatenate" and settings["dimension"] == 0


def blocks_of(linear: Callable, x: Any) -> Iterator[Block]:
    """The blocks of all the arrays that `linear(x)` gives, in order."""
    program = _Program(linear, x)
    for position, output in enumerate(program.outputs):
        start = 0
        for size, examples in _pieces(program, output):
            yield Block(position, slice(start, start + size), examples)
            start += size


def _pieces(program: _Program, array: int) -> Iterator[tuple[int, ExampleMap | None]]:
    """The size and map of the array or, if it has no map, of those that it was joined from."""
    if not (size := math.prod(program.shapes[array])):
        return
    examples = _example_map(program, array)
    source = next((one for one in program.operations if array in one.outputs), None)
    if examples is None and source is not None and _keeps_order(source.equation):
        for part in source.inputs:
            yield from _pieces(program, part)
    else:
        yield size, examples


def _example_map(program: _Program, output: int) -> ExampleMap | None:
    """The map of one example, if the rows of this array are made independently."""
    if not program.shapes[output]:
        return None
    try:
        steps, leaves = _plan(program, output)
    except _NotSeparableError:
        return None
    cut = [(number, axis) for number, axis in leaves if axis is not None]
    if any(number not in program.constants for number, _ in cut):
        return None

    def one(v: Any, point: list[jax.Array]) -> jax.Array:
        whole = dict(enumerate(jax.tree.leaves(v))) | program.constants
        values: dict[_View, Any] = {(number, None): value for number, value in whole.items()}
        values |= {view: jnp.expand_dims(piece, view[1]) for view, piece in zip(cut, point)}
        for operation, axis, inputs in steps:
            results = _apply(operation.equation, [values[view] for view in inputs], axis)
            values |= {(number, axis): result for number, result in zip(operation.outputs, results)}
        return values[output, 0]

    points = [jnp.moveaxis(jnp.asarray(program.constants[number]), axis, 0) for number, axis in cut]
    views = [view for *_, inputs in steps for view in inputs]
    whole_cost = sum(program.size((number, None)) for number, _ in views)
    saving = max(whole_cost, 1) / max(sum(map(program.size, views)), 1)
    return ExampleMap(one, points, saving) if points else None


def _plan(
    program: _Program, output: int
) -> tuple[list[tuple[_Operation, Any, list[_View]]], list[_View]]:
    """The operations that one example needs, each with its axis and inputs; and what is left."""
    wanted: dict[int, dict[int | None, None]] = {output: {0: None}}
    steps = []
    for operation in reversed(program.operations):
        for axis in {a: None for number in operation.outputs for a in wanted.pop(number, ())}:
            if parts_of(operation.equation):
                raise _NotSeparableError
            count = len(operation.inputs)
            axes = [None] * count if axis is None else _input_axes(operation.equation, axis)
            steps.append((operation, axis, inputs := list(zip(operation.inputs, axes))))
            for number, input_axis in inputs:
                wanted.setdefault(number, {})[input_axis] = None
    return steps[::-1], [(number, axis) for number, axes in wanted.items() for axis in axes]


def _input_axes(equation: Any, axis: int) -> list[int | None]:
    """Where each input holds the examples, given where the output does."""
    name, settings = equation.primitive.name, equation.params
    shapes, result = [atom.aval.shape for atom in equation.invars], equation.outvars[0].aval.shape
    first, count = shapes[0], result[axis]
    if name in _ELEMENTWISE:
        return [axis if shape and shape[axis] == count else None for shape in shapes]
    if name == "broadcast_in_dim":
        places = list(enumerate(settings["broadcast_dimensions"]))
        return [next((i for i, to in places if to == axis and first[i] == count), None)]
    if name == "transpose":
        return [settings["permutation"][axis]]
    if name in ("squeeze", "reduce_sum"):
        gone = settings["dimensions" if name == "squeeze" else "axes"]
        return [[i for i in range(len(first)) if i not in gone][axis]]
    if name == "dot_general":
        summed, paired = settings["dimension_numbers"]
        left, right = (
            [i for i in range(len(shape)) if i not in (*summed[side], *paired[side])]
            for side, shape in enumerate(shapes)
        )
        return list([*zip(*paired), *((i, None) for i in left), *((None, i) for i in right)][axis])
    if name == "reshape" and settings["dimensions"] is None:
        for i, length in enumerate(first):
            if length == count and math.prod(first[:i]) == math.prod(result[:axis]):
                return [i]
    if name in ("slice", "concatenate") and all(shape[axis] == count for shape in shapes):
        return [axis] * len(shapes)
    raise _NotSeparableError


def _apply(equation: Any, inputs: list, axis: int | None = None) -> list:
    """Run one operation, on a single example if it has an axis of them."""
    settings = dict(equation.params)
    if axis is not None and (key := _SHAPE_SETTINGS.get(equation.primitive.name)):
        settings[key] = (*settings[key][:axis], 1, *settings[key][axis + 1 :])
    results = equation.primitive.bind(*inputs, **settings)
    return results if equation.primitive.multiple_results else [results]
