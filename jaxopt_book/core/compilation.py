"""Compile on the user's behalf, once for each distinct program."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

MOST_PROGRAMS = 128


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """A Python object that passes through jit, and is known there by its key alone."""

    value: Any = dataclasses.field(compare=False)
    key: Hashable


@jax.tree_util.register_static
class Text(str):
    """A string that passes through jit and vmap."""


def call_compiled(function: Callable, *arguments: Any, donate: tuple[int, ...] = ()) -> Any:
    """`function(*arguments)` under jit. Only the programs that were used last are kept."""
    return _jitted(function, donate, jax.tree.structure(arguments))(*arguments)


@functools.lru_cache(MOST_PROGRAMS)
def _jitted(function: Callable, donate: tuple[int, ...], _structure: Hashable) -> Callable:
    # JAX keeps programs for as long as their function lives, so each gets one of its own.
    return jax.jit(
        functools.wraps(function)(lambda *arguments: function(*arguments)), donate_argnums=donate
    )


def full_matmul_precision() -> Any:
    """A context in which GPUs and TPUs multiply as CPUs do, unless the user chose a precision."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")
