"""Solve equations."""

from collections.abc import Callable, Mapping
from typing import Any

import optax

from jaxopt_book.drivers.minimize import minimize
from jaxopt_book.drivers.result import Result
from jaxopt_book.objectives.least_squares import Equations


def root(
    fn: Callable,
    start: optax.Params,
    optimizer: optax.GradientTransformation | None = None,
    *,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    bounds: Any = None,
    max_steps: int = 1000,
    has_aux: bool = False,
) -> Result:
    """Find parameters at which every number in `fn(params, *args, **kwargs)` is zero.

    It minimizes their sum of squares, by default with `levenberg_marquardt()`, and the arguments
    are those of `minimize`. The result is `converged` only where the function is zero to
    rounding. At any other minimum it is STALLED, and its derivative is NaN.

    Examples:
        >>> cube_root = lambda c: jb.root(lambda x: x**3 - c, 1.0).params
        >>> print(f"{cube_root(8.0):.4f}, with slope {jax.grad(cube_root)(8.0):.4f}")
        2.0000, with slope 0.0833
    """
    return minimize(
        Equations(fn, has_aux=has_aux),
        start,
        optimizer,
        args=args,
        kwargs=kwargs,
        bounds=bounds,
        max_steps=max_steps,
        has_aux=has_aux,
    )
