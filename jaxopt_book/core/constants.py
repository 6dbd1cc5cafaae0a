"""Turn the data in a traced program into its inputs, so that new data compiles nothing.

Captured arrays always become inputs. So do floating-point literals, in loops, branches and calls
too, unless there are more than `MAX_LITERAL_COUNT`. Any literal may derive from a number among the
objective's arguments, so with such numbers there is no limit.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, Var

from jaxopt_book.core import jaxprs

# A program with more, such as an unrolled loop, keeps its literals, which XLA then folds once.
MAX_LITERAL_COUNT = 200
# XLA replaces a power with one of these literal exponents by much cheaper operations.
_SIMPLIFIED_EXPONENTS = (-1, -0.5, 0, 0.5, 1, 2, 3)
# The primitives whose nested programs can take further inputs. A custom derivative rule cannot.
_EXTENSIBLE = ("cond", "jit", "remat2", "scan", "while")


@dataclasses.dataclass(frozen=True)
class _Policy:
    """Which scalar literals become inputs. `numbers` are those among the arguments."""

    lifts_floats: bool
    lifts_nested: bool
    numbers: Sequence = ()

    @functools.cached_property
    def lifts_integers(self) -> bool:
        return any(np.asarray(number).dtype.kind in "iu" for number in self.numbers)

    def is_data(self, equation: Any, position: int, atom: Any) -> bool:
        if not isinstance(atom, Literal):
            return False
        if np.ndim(atom.val):
            return True
        if (equation.primitive.name, position) == ("pow", 1) and atom.val in _SIMPLIFIED_EXPONENTS:
            return atom.val in self.numbers
        return self.lifts_scalar(atom)

    def lifts_scalar(self, literal: Any) -> bool:
        if jnp.issubdtype(literal.aval.dtype, jnp.integer):
            return self.lifts_integers
        return self.lifts_floats and jnp.issubdtype(literal.aval.dtype, jnp.inexact)

    def count_literals(self, jaxpr: Any) -> int:
        """How many literals this policy lifts."""
        count = 0
        for equation in jaxpr.eqns:
            count += sum(self.is_data(equation, *operand) for operand in enumerate(equation.invars))
            if self.lifts_nested and equation.primitive.name in _EXTENSIBLE:
                count += sum(map(self.count_literals, jaxprs.parts_of(equation)))
        return count


def lift_constants(jaxpr: Any, numbers: Sequence) -> tuple[Jaxpr, list]:
    """A jaxpr whose first inputs are the data in `jaxpr`, and the values of those inputs."""
    policies = _Policy(True, True, numbers), _Policy(True, False)
    within_limit = (p for p in policies if numbers or p.count_literals(jaxpr) <= MAX_LITERAL_COUNT)
    copy = _Copy(jaxpr, next(within_limit, _Policy(False, False)))
    return copy.build_jaxpr(list(copy.constants)), list(copy.constants.values())


class _Copy:
    """The equations of a program, with a variable in place of each piece of data."""

    def __init__(self, jaxpr: Any, policy: _Policy) -> None:
        self.jaxpr, self.policy = jaxpr, policy
        self.constants: dict[Var, Any] = dict(zip(jaxpr.constvars, jaxpr.consts))
        self.equations: list = []
        self._input_dependent = set(jaxpr.invars)
        for equation in jaxpr.eqns:
            self.equations += self._convert(equation)
        self.outputs = [self._convert_output(atom) for atom in jaxpr.outvars]

    def build_jaxpr(self, leading_inputs: list) -> Jaxpr:
        inputs = [*leading_inputs, *self.jaxpr.invars]
        return jaxprs.rebuilt(self.jaxpr, inputs, self.outputs, self.equations)

    def _add_constant(self, value: Any, aval: Any) -> Var:
        self.constants[variable := Var(aval)] = value
        return variable

    def _convert_output(self, atom: Any) -> Any:
        is_data = isinstance(atom, Literal) and self.policy.lifts_scalar(atom)
        return self._add_constant(atom.val, atom.aval) if is_data else atom

    def _convert(self, equation: Any) -> list:
        operands = [
            self._add_constant(atom.val, atom.aval)
            if self.policy.is_data(equation, position, atom)
            else atom
            for position, atom in enumerate(equation.invars)
        ]
        equation, name = equation.replace(operands), equation.primitive.name
        if any(isinstance(atom, Var) and atom in self._input_dependent for atom in operands):
            self._input_dependent.update(equation.outvars)
        elif name == "slice" and self.policy.lifts_integers and not equation.params["strides"]:
            return self._convert_slice(equation)
        is_searched = self.policy.lifts_nested or (name == "jit" and _has_constants(equation))
        return self._convert_nested(equation) if is_searched and name in _EXTENSIBLE else [equation]

    def _convert_slice(self, equation: Any) -> list:
        """An integer argument that indexes other data leaves no literal, only a slice's offset."""
        offsets = [np.int32(offset) for offset in equation.params["start_indices"]]
        variables = [self._add_constant(offset, jax.typeof(offset)) for offset in offsets]
        shape = equation.outvars[0].aval.shape
        return jaxprs.equations_for(
            lambda array, *offsets: jax.lax.dynamic_slice(array, offsets, shape),
            [*equation.invars, *variables],
            equation.outvars,
        )

    def _convert_nested(self, equation: Any) -> list:
        """Pass the data of the equation's nested programs to them as leading operands."""
        name, settings = equation.primitive.name, equation.params
        if name == "while":
            parts = [settings["cond_jaxpr"], settings["body_jaxpr"]]
        else:
            parts = jaxprs.parts_of(equation)
        copies = [_Copy(part, self.policy) for part in parts]
        lifted = [
            self._add_constant(value, variable.aval)
            for copy in copies
            for variable, value in copy.constants.items()
        ]
        if not lifted:
            return [equation]
        # Every nested program takes all the lifted values, and ignores those of the others.
        inputs = [variable for copy in copies for variable in copy.constants]
        parts = [copy.build_jaxpr(inputs) for copy in copies]
        if name == "scan":
            scan = functools.partial(_apply_scan, equation, parts[0], len(lifted))
            return jaxprs.equations_for(scan, [*lifted, *equation.invars], equation.outvars)
        operands, changes = _extend_call(equation, parts, lifted)
        return [equation.replace(operands, params=settings | changes)]


def _has_constants(equation: Any) -> bool:
    """Whether it calls a jitted function that has captured arrays of its own."""
    called = equation.params["jaxpr"]
    calls = (inner for inner in called.eqns if inner.primitive.name == "jit")
    return bool(called.consts) or any(map(_has_constants, calls))


def _extend_call(equation: Any, parts: list, lifted: list) -> tuple[list, dict]:
    """The operands and changed settings of an equation whose `parts` take `lifted` first."""
    operands, settings, count = equation.invars, equation.params, len(lifted)
    match equation.primitive.name:
        case "cond":
            return [operands[0], *lifted, *operands[1:]], {"branches": tuple(parts)}
        case "while":
            split = settings["cond_nconsts"]
            changes = {name: settings[name] + count for name in ("cond_nconsts", "body_nconsts")}
            changes |= {"cond_jaxpr": parts[0], "body_jaxpr": parts[1]}
            return [*lifted, *operands[:split], *lifted, *operands[split:]], changes
    changes = {
        name: default * count + settings[name]
        for name, default in _get_operand_defaults()
        if isinstance(settings.get(name), tuple)
    }
    return [*lifted, *operands], changes | {"jaxpr": parts[0]}


def _get_operand_defaults() -> Iterator[tuple[str, tuple]]:
    """The settings of `jit` and `checkpoint` that have an entry per operand, for one operand."""
    yield "prevent_cse", (False,)
    for name in ("in_shardings", "in_layouts", "donated_invars"):
        yield name, _trace_plain_jit()[name]


@functools.cache
def _trace_plain_jit() -> dict:
    return jax.make_jaxpr(jax.jit(lambda x: -x))(0.0).eqns[0].params


def _apply_scan(equation: Any, body: Any, lifted_count: int, *operands: Any) -> list:
    """The scan of `equation` with another body. Its own settings for the operands are private."""
    old_body, settings = equation.params["jaxpr"], equation.params

    def count_unstacked(outer: list, inner: list) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner))

    carry_count = count_unstacked(equation.outvars, old_body.outvars)
    carry_end = lifted_count + count_unstacked(equation.invars, old_body.invars)
    carry_start = carry_end - carry_count

    def step(carry: list, slices: list) -> tuple[list, list]:
        results = jaxprs.as_function(body)(*operands[:carry_start], *carry, *slices)
        return results[:carry_count], results[carry_count:]

    options = {name: settings[name] for name in ("length", "reverse", "unroll")}
    carry, slices = list(operands[carry_start:carry_end]), list(operands[carry_end:])
    return jax.tree.leaves(jax.lax.scan(step, carry, slices, **options))
