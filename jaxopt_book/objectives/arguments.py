"""The data that an objective gets besides the parameters, and its routing to each function.

Every entry point builds it with `Data.of`. Only the parameters are traced: numbers and NumPy arrays
reach the objective as such, so that it computes on them what it computes in a direct call.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt_book.core.tracing import Program, trace
from jaxopt_book.objectives.calling import call_user_function, get_signature
from jaxopt_book.objectives.host_array import to_host_array
from jaxopt_book.objectives.precision import check_32_bit_precision


class Data(NamedTuple):
    """What an objective gets besides the parameters."""

    args: tuple
    kwargs: Mapping[str, Any]

    @classmethod
    def of(cls, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> "Data":
        """Checked and copied. A plain tuple holds several arguments, and anything else is one."""
        args, kwargs = args if type(args) is tuple else (args,), dict(kwargs or {})
        check_32_bit_precision("args", args)
        check_32_bit_precision("kwargs", kwargs)
        return cls(*map_in_order(to_host_array, (args, kwargs)))

    @property
    def numbers(self) -> list:
        """The scalars that the objective gets as Python or NumPy values."""
        return [
            leaf
            for leaf in jax.tree.leaves(self)
            if isinstance(leaf, int | float | complex | np.number | np.ndarray)
            and not (isinstance(leaf, bool) or np.ndim(leaf))
        ]

    def call(self, fn: Callable, *first: Any) -> Any:
        """Call one part of an objective, which need not use the data that the others do."""
        args = self.args
        if args:
            try:
                get_signature(fn).bind_partial(*first, None)
            except TypeError:
                args = ()
        return call_user_function(fn, (*first, *args), named_by(fn, self.kwargs))

    def trace(self, fn: Callable, first: Any) -> Program:
        """One part of an objective, as a program of its first argument alone."""
        return trace(lambda first: self.call(fn, first), first, numbers=self.numbers)


def map_in_order(function: Callable, tree: Any, is_leaf: Callable = lambda _: False) -> Any:
    """`jax.tree.map`, except that dicts keep the order of their keys, which JAX would sort."""

    def convert(node: Any) -> Any:
        if type(node) is not dict:
            return function(node)
        return {key: map_in_order(function, child, is_leaf) for key, child in node.items()}

    return jax.tree.map(convert, tree, is_leaf=lambda node: type(node) is dict or is_leaf(node))


def named_by(fn: Callable, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the keywords that the function asks for, itself or through its parts."""
    if not kwargs:
        return {}
    if (parts := getattr(fn, "data_readers", None)) is not None:
        return {key: value for part in parts for key, value in named_by(part, kwargs).items()}
    parameters = get_signature(fn).parameters
    takes_any = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values())
    return {key: value for key, value in kwargs.items() if takes_any or key in parameters}
