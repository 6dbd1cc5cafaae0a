"""Call a user's function, and name the cause if it is not written for that call."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class CallingConventionError(TypeError):
    """A user's function cannot be called with traced parameters followed by the data."""


def get_signature(fn: Callable) -> inspect.Signature:
    try:
        return inspect.signature(fn)
    except ValueError:  # Some built-in callables have none.
        return inspect.signature(lambda *args: None)


def call_user_function(
    fn: Callable, args: tuple, kwargs: Mapping[str, Any], check: Callable = lambda result: result
) -> Any:
    """`check(fn(*args, **kwargs))`, where the first of `args` is the parameters."""
    try:
        return check(fn(*args, **kwargs))
    except (CallingConventionError, ArithmeticError):
        raise
    except Exception as error:
        if (cause := _find_cause(error, fn, args, kwargs, check)) is None:
            raise
        name = getattr(fn, "__name__", "")
        subject = name if name.isidentifier() else "The function"
        first_line = str(error).partition("\n")[0]
        raise CallingConventionError(
            f"{subject} {cause}\nIt raised {type(error).__name__}: {first_line}"
        ) from error


def _find_cause(
    error: Exception, fn: Callable, args: tuple, kwargs: Mapping[str, Any], check: Callable
) -> str | None:
    def accepts(*others: Any) -> bool:
        try:
            jax.eval_shape(lambda: check(fn(*others, **kwargs)))
        except Exception:
            return False
        return True

    signature, (params, *data) = get_signature(fn), args or (None,)
    convention = (
        f"It is called with all the parameters as its first argument, and {len(data)} more with "
        "the data, as in model(params, x)."
    )
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        if not data:
            return f"has the signature {signature}, but gets only the parameters. Pass args=."
        return (
            f"has the signature {signature}. {convention} For SciPy's f(x, a, b), write "
            "lambda params, x: f(x, *params)."
        )
    is_sequence = isinstance(params, list | tuple) or getattr(params, "ndim", 0) == 1
    if data and is_sequence and accepts(*data, *params):
        return f"has SciPy's signature f(x, *params). {convention}"
    if isinstance(error, _NEEDS_VALUES):
        return (
            "applies NumPy, SciPy, math or a Python `if` to a value that depends on the "
            "parameters, which JAX cannot differentiate. Use jax.numpy there: jnp.exp for np.exp "
            "or math.exp, and jnp.where for `if`."
        )
    if data and accepts(*data, params):
        return f"works only with its arguments swapped, the data first. {convention}"
    return None
