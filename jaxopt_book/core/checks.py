"""Checks of hyperparameters and parameters, made before any arithmetic."""

from collections.abc import Callable, Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np


def _check(name: str, value: Any, holds: Callable[[np.ndarray], Any], requirement: str) -> None:
    if callable(value):
        raise TypeError(f"{name} must be a number. To schedule it, use optax.inject_hyperparams.")
    if isinstance(value, jax.core.Tracer):
        return
    number = np.asarray(value)
    if number.size != 1 or not jnp.isdtype(number.dtype, ("real floating", "integral")):
        raise TypeError(f"{name} must be one real number, got {value!r}.")
    if not (np.isfinite(number) and holds(number)):
        raise ValueError(f"{name} must be {requirement}, got {value}.")


def _check_full_precision(name: str, value: Any) -> None:
    if getattr(value, "dtype", None) in (jnp.bfloat16, jnp.float16):
        raise ValueError(
            f"{name} arrived as {value.dtype}, which is too coarse for it (bfloat16 rounds 0.999 "
            "to 1, float16 rounds 1e-8 to 0). Give it in float32; with optax.inject_hyperparams, "
            "pass hyperparam_dtype=jnp.float32."
        )


def check_learning_rate(learning_rate: Any) -> None:
    """Accept a schedule, or a finite number that is not negative."""
    if not callable(learning_rate):
        _check("learning_rate", learning_rate, lambda x: x >= 0, "finite and at least 0")


def check_non_negative(**values: Any) -> None:
    """Accept finite numbers that are not negative."""
    for name, value in values.items():
        _check_full_precision(name, value)
        _check(name, value, lambda x: x >= 0, "finite and at least 0")


def check_decay(**values: Any) -> None:
    """Accept numbers in [0, 1)."""
    for name, value in values.items():
        _check_full_precision(name, value)
        _check(name, value, lambda x: 0 <= x < 1, "at least 0 and below 1")


def check_count(**values: Any) -> None:
    """Accept whole numbers from 1 up."""
    for name, value in values.items():
        _check(name, value, lambda x: x >= 1 and x == int(x), "a whole number of at least 1")


def check_inexact(params: Any) -> None:
    """Refuse leaves that cannot be differentiated."""
    for path, leaf in jax.tree.leaves_with_path(params):
        if not (hasattr(leaf, "dtype") or np.isscalar(leaf)) or isinstance(leaf, str):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} is a {type(leaf).__name__}, not an array. "
                "Keep it out of the parameters, as eqx.partition(model, eqx.is_inexact_array) does."
            )
        dtype = jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.inexact):
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} has dtype {dtype}, but only floating-point "
                "and complex parameters can be optimized. Write 1.0 for 1, cast the array, or "
                "keep it out of the parameters."
            )


def as_floats(start: Any) -> Any:
    """A first guess, with any whole numbers in it as floating-point ones."""

    def convert(leaf: Any) -> Any:
        dtype = getattr(leaf, "dtype", float)
        is_whole = isinstance(leaf, int) or jnp.issubdtype(dtype, jnp.integer)
        return leaf * 1.0 if is_whole else leaf

    return jax.tree.map(convert, start)


def check_positive(**values: Any) -> None:
    """Accept finite numbers above zero."""
    for name, value in values.items():
        _check(name, value, lambda x: x > 0, "finite and above 0")


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    if value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def check_static(**values: Any) -> None:
    """Refuse traced values for settings that decide an array's shape."""
    for name, value in values.items():
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                f"{name} decides the size of arrays, so it cannot be traced. With "
                f"optax.inject_hyperparams, pass static_args=({name!r},)."
            )


def check_alike(message: str, *trees: Any) -> None:
    """Refuse trees that differ in structure or in the shapes of their leaves."""
    try:
        chex.assert_trees_all_equal_shapes(*jax.tree.map(_shape_of, trees))
    except AssertionError as error:
        raise ValueError(message) from error


def _shape_of(leaf: Any) -> np.ndarray:
    return np.broadcast_to(0, np.shape(leaf))
