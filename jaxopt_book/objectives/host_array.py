"""The NumPy arrays that an objective gets while its parameters are traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.tracing import has_tracers
from jaxopt_book.objectives.precision import is_x64_enabled

_INT32 = np.iinfo(np.int32)


def _define_method(name: str) -> Callable:
    """NumPy's method of that name, or JAX's if an argument is traced."""

    def method(self: "HostArray", *args: Any, **kwargs: Any) -> Any:
        if has_tracers((args, kwargs)):
            return getattr(jnp.asarray(self), name)(*args, **kwargs)
        return _call_numpy(getattr(np.ndarray, name), self, *args, **kwargs)

    return method


class HostArray(np.ndarray):
    """An array on which NumPy computes as usual, with two additions for where it meets JAX.

    Its methods take traced arguments, as in `table[index]` and `matrix.dot(params)`. And an int64
    result beyond int32, which JAX would wrap around silently, is shown to JAX as float64.
    """

    # The int64 values of such a result, on which NumPy continues to compute.
    _integers: np.ndarray | None = None

    __getitem__ = _define_method("__getitem__")
    astype = _define_method("astype")
    clip = _define_method("clip")
    dot = _define_method("dot")
    searchsorted = _define_method("searchsorted")
    take = _define_method("take")

    @property
    def at(self) -> Any:
        return jnp.asarray(self).at

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if self._integers is not None:
            self._integers[index] = value

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call_numpy(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return _call_numpy(function, *args, **kwargs)


class HostInteger(np.int64):
    """A scalar, such as an entry of a `HostArray`, whose results are likewise shown to JAX."""


def _define_operator(name: str) -> Callable:
    return lambda *operands: _call_numpy(getattr(np.int64, name), *operands)


for _name in ("add", "sub", "mul", "pow", "floordiv", "mod", "lshift"):
    setattr(HostInteger, f"__{_name}__", _define_operator(f"__{_name}__"))
    setattr(HostInteger, f"__r{_name}__", _define_operator(f"__r{_name}__"))
HostInteger.__neg__ = _define_operator("__neg__")  # type: ignore[method-assign]


def _call_numpy(function: Callable, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = jax.tree.map(_unwrap, (args, kwargs))
    return jax.tree.map(_wrap, function(*args, **kwargs))


def _unwrap(leaf: Any) -> Any:
    if not isinstance(leaf, HostArray):
        return np.int64(int(leaf)) if isinstance(leaf, HostInteger) else leaf
    return leaf.view(np.ndarray) if leaf._integers is None else leaf._integers


def _wrap(leaf: Any) -> Any:
    if type(leaf) not in (np.ndarray, np.int64):
        return leaf
    is_narrowed = leaf.dtype == np.int64 and not is_x64_enabled()
    if is_narrowed and (leaf.min(initial=0) < _INT32.min or leaf.max(initial=0) > _INT32.max):
        floats = np.array(leaf, float).view(HostArray)
        floats._integers = np.asarray(leaf)
        return floats
    if type(leaf) is np.ndarray:
        return leaf.view(HostArray)
    return HostInteger(leaf) if is_narrowed else leaf


def to_host_array(leaf: Any) -> Any:
    """A NumPy array of numbers as a copy, an int64 as a `HostInteger`, and anything else as it is.

    The objective may write to the copy, and no cache of JAX holds earlier contents for it.
    """
    if type(leaf) is np.int64:
        return _wrap(leaf)
    is_plain = type(leaf) in (np.ndarray, np.memmap, HostArray) and leaf.dtype.kind in "biufc"
    return _wrap(np.array(_unwrap(leaf))) if is_plain else leaf
