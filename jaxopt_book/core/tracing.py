"""A function as the program that JAX traces from it, with the data that it read kept apart.

Whatever a function reaches, through globals, closures or objects, ends up in its trace: as an
operation or as a constant. So equal operations can share one compilation, if the constants are
passed as arguments.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Jaxpr

from jaxopt_book.core import jaxprs
from jaxopt_book.core.compilation import Text
from jaxopt_book.core.constants import lift_constants
from jaxopt_book.core.packing import unpacked


class Code:
    """The operations of a `Program`. Two compare equal if they compute the same."""

    def __init__(self, jaxpr: Jaxpr, constant_count: int, result_structure: Any) -> None:
        self.jaxpr, self.constant_count = jaxpr, constant_count
        self.result_structure = result_structure
        description = jaxprs.describe(jaxpr)
        # A custom derivative is a Python function that tracing the value never calls.
        derivative = self._derivative_key() if description.hides_rules else None
        self.key = result_structure, description.key, derivative

    @functools.cached_property
    def function(self) -> Callable[..., list]:
        """Under jit, so that each of its derivatives is traced once, however often it is used."""
        return jax.jit(jaxprs.as_function(self.jaxpr))

    def _derivative_key(self) -> Hashable:
        count = self.constant_count

        def at(leaves: tuple) -> tuple[Callable, list]:
            """The real outputs as a function of the real inputs, and those inputs."""
            moving = [i for i in range(count, len(leaves)) if _is_inexact(leaves[i])]

            def outputs(values: list) -> list:
                inputs = dict(enumerate(leaves)) | dict(zip(moving, values))
                results = jax.core.eval_jaxpr(self.jaxpr, [], *inputs.values())
                return list(filter(_is_inexact, results))

            return outputs, [leaves[i] for i in moving]

        def reverse(*leaves: Any) -> Any:
            outputs, pull = jax.vjp(*at(leaves))
            return pull(outputs)

        def forward(*leaves: Any) -> Any:
            outputs, x = at(leaves)
            return jax.jvp(outputs, (x,), (x,))

        for derivative in (reverse, forward):
            try:
                return jaxprs.key_of(derivative, *(v.aval for v in self.jaxpr.invars)) or object()
            except jaxprs.TRACING_ERRORS:
                continue
        return None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Code) and self.key == other.key)


@jax.tree_util.register_pytree_node_class
class Program:
    """A traced function. As a pytree, its leaves are its constants."""

    def __init__(self, code: Code, constants: list) -> None:
        self.code, self.constants = code, constants

    def __call__(self, *inputs: Any) -> Any:
        results = self.code.function(*self.constants, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(self.code.result_structure, results)

    @property
    def result_shapes(self) -> Any:
        types = [atom.aval for atom in self.code.jaxpr.outvars]
        return jax.tree.unflatten(self.code.result_structure, types)

    def tree_flatten(self) -> tuple[list, Code]:
        return self.constants, self.code

    @classmethod
    def tree_unflatten(cls, code: Code, constants: Any) -> "Program":
        return cls(code, list(constants))


def trace(function: Callable, *inputs: Any, numbers: Sequence = ()) -> Program:
    """The program of `function(*inputs)`, which sees a `Packed` input as its tree.

    `numbers` are the Python and NumPy numbers among the data that the function captures.
    """

    # A new function each time, so that JAX cannot answer with an earlier trace.
    def objective(*inputs: Any) -> Any:
        return jax.tree.map(_as_result, function(*map(unpacked, inputs)))

    traced, results = jax.make_jaxpr(objective, return_shape=True)(*inputs)
    jaxpr, constants = lift_constants(traced, numbers)
    return Program(Code(jaxpr, len(constants), jax.tree.structure(results)), constants)


def without_derivative(function: Callable[[], Any]) -> Any:
    """Call a function as if everything that it captures were constant."""
    traced, results = jax.make_jaxpr(function, return_shape=True)()
    leaves = jax.core.eval_jaxpr(traced, jax.lax.stop_gradient(list(traced.consts)))
    return jax.tree.unflatten(jax.tree.structure(results), leaves)


def canonical(leaf: Any) -> Any:
    """A NumPy array in JAX's dtype. JAX itself may reuse a copy from before it was changed."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))


def is_traceable(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSU"
    return isinstance(leaf, jax.Array) or type(leaf) in (int, float, complex)


def has_tracers(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_tracing() -> bool:
    """Whether jit or the like is recording the operations, even those on constants."""
    return isinstance(checkpoint_name(np.float32(0), "is it traced"), jax.core.Tracer)


def _is_inexact(array: Any) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact)


def _as_result(leaf: Any) -> Any:
    """An aux may hold text, which is kept, and other objects, which a program cannot return."""
    if isinstance(leaf, str):
        return Text(leaf)
    return leaf if is_traceable(leaf) or isinstance(leaf, bool) else None
