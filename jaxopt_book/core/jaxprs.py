"""Traced programs: what they contain, whether two are the same, and changed copies of them."""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal

# How JAX and the libraries on it say that a function cannot be transformed in some way.
TRACING_ERRORS = (TypeError, ValueError, IndexError, RuntimeError, AssertionError)


def _is_jaxpr(value: Any) -> bool:
    return hasattr(value, "eqns")


def parts_of(equation: Any) -> list:
    """The programs within a loop, branch or call."""
    return list(filter(_is_jaxpr, jax.tree.leaves(equation.params)))


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those in loops, branches and calls too."""
    for equation in jaxpr.eqns:
        yield equation
        for part in parts_of(equation):
            yield from equations(part)


def count_entries(atom: Any) -> float:
    """The size of a jaxpr's variable. Infinite if it is symbolic, or no array."""
    size = getattr(atom.aval, "size", None)
    return size if isinstance(size, int) else math.inf


def rebuilt(like: Any, inputs: list, outputs: list, new: list) -> Jaxpr:
    """A program without constants, which errors will trace to the same source as another."""
    names = like.debug_info._replace(arg_names=None, result_paths=None)
    return Jaxpr([], inputs, outputs, new, like.effects, names, like.is_high)


def as_function(jaxpr: Any) -> Callable[..., list]:
    """A program without constants, as a function of its inputs."""
    return lambda *inputs: jax.core.eval_jaxpr(jaxpr, [], *inputs)


def equations_for(function: Callable, inputs: list, outputs: list) -> list:
    """Equations that compute these variables from those, by a function that captures nothing."""
    jaxpr = jax.make_jaxpr(function)(*(atom.aval for atom in inputs))
    names = dict(zip([*jaxpr.invars, *jaxpr.outvars], [*inputs, *outputs]))

    def renamed(atoms: list) -> list:
        return [atom if isinstance(atom, Literal) else names.get(atom, atom) for atom in atoms]

    return [one.replace(renamed(one.invars), renamed(one.outvars)) for one in jaxpr.eqns]


def calls(fn: Callable, x: Any, *primitives: str) -> bool:
    """Whether `fn(x)` runs a primitive whose name starts with one of these."""
    found = equations(jax.make_jaxpr(fn)(x))
    return any(equation.primitive.name.startswith(primitives) for equation in found)


def coarsest_rounding(fn: Callable, x: Any) -> float:
    """The machine epsilon of the narrowest floating-point dtype in which `fn(x)` computes."""
    found = equations(jax.make_jaxpr(fn)(x))
    dtypes = {getattr(v.aval, "dtype", bool) for equation in found for v in equation.outvars}
    inexact = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)]
    return max((float(jnp.finfo(dtype).eps) for dtype in inexact), default=0.0)


def can_trace(fn: Callable, *arguments: Any) -> bool:
    try:
        jax.eval_shape(fn, *arguments)
    except TRACING_ERRORS:
        return False
    return True


class Description(NamedTuple):
    """`key` is equal for equal programs, up to the derivative rules that `hides_rules` reports."""

    key: Hashable
    hides_rules: bool


class _HoldsTracerError(Exception):
    pass


def key_of(function: Callable, *arguments: Any) -> Hashable | None:
    """A key for all that the function computes, captured values included, but not derivatives.

    None if it captures a tracer.
    """
    traced = jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments)
    try:
        return describe(traced, with_rules=False).key
    except _HoldsTracerError:
        return None


def describe(jaxpr: Any, with_rules: bool = True) -> Description:
    """A hashable account of every operation. It holds no array.

    JAX traces a jitted function once and keeps its derivative rules, so `with_rules` knows those
    by identity. Rules elsewhere are new objects in each trace, and say nothing.
    """
    hides_rules = False

    def setting(value: Any, keeps_rules: bool) -> Hashable:
        if _is_jaxpr(value):
            return program(value, keeps_rules)
        if isinstance(value, tuple | list):
            return tuple(setting(part, keeps_rules) for part in value)
        return _content(value) if isinstance(value, np.ndarray) else value

    def settings(equation: Any, keeps_rules: bool) -> Iterator[Hashable]:
        nonlocal hides_rules
        keeps_rules |= with_rules and equation.primitive.name == "jit"
        wraps_code = any(map(_is_jaxpr, equation.params.values()))
        for name, value in equation.params.items():
            is_function = callable(value) or hasattr(value, "call_wrapped")
            if wraps_code and is_function and not (keeps_rules or hasattr(value, "axis_names")):
                hides_rules = True
            else:
                yield name, setting(value, keeps_rules)

    def program(jaxpr: Any, keeps_rules: bool) -> Hashable:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers: dict = {variable: number for number, variable in enumerate(inputs)}

        def operand(atom: Any) -> Hashable:
            return (_content(atom.val), atom.aval) if isinstance(atom, Literal) else numbers[atom]

        steps = []
        for equation in jaxpr.eqns:
            operands = tuple(map(operand, equation.invars))
            steps.append((equation.primitive, operands, *settings(equation, keeps_rules)))
            numbers.update((v, (len(steps), n)) for n, v in enumerate(equation.outvars))
        constants = tuple(map(_content, jaxpr.consts))
        types = tuple(variable.aval for variable in inputs)
        return types, constants, tuple(steps), tuple(map(operand, jaxpr.outvars))

    key = program(jaxpr, False)
    return Description(key, hides_rules)


def _content(value: Any) -> bytes:
    if isinstance(value, jax.core.Tracer):
        raise _HoldsTracerError
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return hashlib.sha1(np.asarray(value).tobytes()).digest()
