"""Fit a model to data, with error bars."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxopt_book.core import trees
from jaxopt_book.core.checks import as_floats
from jaxopt_book.core.compilation import call_compiled
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.jaxprs import can_trace
from jaxopt_book.core.sharding import ravel
from jaxopt_book.core.tracing import has_tracers
from jaxopt_book.diagnostics.covariance import Errors, check_covariance_fits, errors_of
from jaxopt_book.drivers.fit import Fit
from jaxopt_book.drivers.minimize import minimize
from jaxopt_book.objectives.arguments import map_in_order
from jaxopt_book.objectives.bounds import feasible_set
from jaxopt_book.objectives.calling import call_user_function
from jaxopt_book.objectives.host_array import to_host_array
from jaxopt_book.objectives.least_squares import LeastSquares
from jaxopt_book.objectives.precision import check_32_bit_precision


def curve_fit(
    model: Callable[[Any, Any], jax.Array],
    x: Any,
    y: ArrayLike,
    start: optax.Params,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    *,
    loss: str = "linear",
    loss_scale: ArrayLike = 1.0,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
) -> Fit:
    """Fit `model(params, x)` to `y` by least squares. It works under jit, vmap and grad.

    Args:
        model: `(params, x) -> values` shaped like `y`, written with `jax.numpy`.
        x: The predictors: an array, or a pytree of arrays. Integers become floats, unless the
            model needs integers, as for an index.
        y: The measurements.
        start: A first guess at the parameters, as any pytree.
        sigma: The standard deviation of each measurement or of all; or, for a vector `y`, their
            covariance matrix.
        absolute_sigma: Take `sigma` at face value. By default only its proportions count, and
            the errors follow the scatter of the residuals.
        bounds: As for `minimize`. Equal bounds fix a parameter.
        loss: As for `LeastSquares`. A robust one keeps outliers from pulling the fit.
        loss_scale: The residual, in units of `sigma`, at which a robust loss sets in.
        optimizer: The default is `levenberg_marquardt()`.
        max_steps: The limit on its steps.

    Examples:
        >>> fit = jb.curve_fit(lambda p, x: p["slope"] * x, [1, 2, 3], [2.1, 3.9, 6], {"slope": 1})
        >>> print(f"{fit.params['slope']:.3f} ± {fit.stderr['slope']:.3f}", fit.converged)
        1.993 ± 0.026 True
    """
    start = as_floats(start)
    x = _convert_integer_predictors(model, start, map_in_order(_as_array, x, _is_numbers))
    y, sigma = as_floats((_as_array(y), None if sigma is None else _as_array(sigma)))
    _check_data(x, y, sigma)
    _check_enough_points(y, start, bounds)
    check_covariance_fits(start, y.size)

    def check_shape(values: jax.Array) -> jax.Array:
        if jnp.shape(values) not in (y.shape, ()):
            raise ValueError(
                f"The model returns shape {jnp.shape(values)}, but y has shape {y.shape}. "
                "x and y must have one entry each for every point."
            )
        return values

    def residuals(params: Any, x: Any, y: jax.Array, sigma: jax.Array | None) -> jax.Array:
        values = call_user_function(model, (params, x), {}, check_shape)
        if sigma is None:
            return values - y
        if sigma.ndim <= y.ndim:
            return (values - y) / sigma
        return trees.matmul(sigma, values - y)

    if sigma is not None and sigma.ndim > y.ndim:
        sigma = _whitening(sigma)
    sigma = jax.device_put(sigma)  # As a NumPy scalar, it would count among `Data.numbers`.
    objective, data = LeastSquares(residuals, loss=loss, loss_scale=loss_scale), (x, y, sigma)
    result = minimize(objective, start, optimizer, args=data, bounds=bounds, max_steps=max_steps)
    feasible = result.details.feasible
    errors = errors_of(objective, result.params, data, None, absolute_sigma, feasible)
    stderr, converged = call_compiled(_by_leaf, result.params, result.converged, errors)
    fields = errors._replace(stderr=stderr)._asdict()
    return Fit(params=result.params, converged=converged, result=result, **fields)


def _by_leaf(params: Any, converged: jax.Array, errors: Errors) -> tuple[Any, jax.Array]:
    stderr = from_real(ravel(to_real(params))[1](errors.stderr), params)
    return stderr, converged & ~errors.is_undetermined.any()


def _is_numbers(node: Any) -> bool:
    """A list or tuple of numbers is one array, where a list of arrays is several predictors."""
    return isinstance(node, list | tuple) and all(map(np.isscalar, jax.tree.leaves(node)))


def _as_array(values: Any) -> Any:
    if np.ma.is_masked(values):
        raise ValueError("The data hold masked values. Leave those points out of x, y and sigma.")
    return jnp.asarray(values) if has_tracers(values) else np.asarray(values)


def _convert_integer_predictors(model: Callable, start: Any, x: Any) -> Any:
    """Integer arrays as floats, whose powers do not overflow, unless the model fails on floats."""

    def convert(selected: set[int]) -> Any:
        return map_in_order(lambda leaf: as_floats(leaf) if id(leaf) in selected else leaf, x)

    def accepts_floats(selected: set[int]) -> bool:
        predictors = map_in_order(to_host_array, convert(selected))
        return can_trace(lambda params: model(params, predictors), start)

    integers = [id(leaf) for leaf in jax.tree.leaves(x) if leaf.dtype.kind in "iu"]
    if not integers or accepts_floats(set(integers)):
        return convert(set(integers))
    selected: set[int] = set()
    for leaf_id in integers:
        selected |= {leaf_id} if accepts_floats(selected | {leaf_id}) else set()
    return convert(selected)


def _check_data(x: Any, y: Any, sigma: Any) -> None:
    for name, tree in {"x": x, "y": y, "sigma": sigma}.items():
        for path, leaf in jax.tree.leaves_with_path(tree):
            where = name + jax.tree_util.keystr(path)
            if not jnp.issubdtype(leaf.dtype, jnp.number) and leaf.dtype != bool:
                raise TypeError(f"{where} must hold numbers, but has dtype {leaf.dtype}.")
            _refuse(where, "is NaN or infinite. Leave such points out", leaf, np.isfinite)
        check_32_bit_precision(name, tree)
    if sigma is None:
        return
    if y.ndim == 1 and sigma.shape == (y.size, y.size):
        return
    if sigma.shape not in ((), (1,), y.shape):
        raise ValueError(f"sigma has shape {sigma.shape}, but y has shape {y.shape}.")
    _refuse("sigma", "is not positive, as a standard deviation must be", sigma, lambda s: s > 0)


def _refuse(name: str, fault: str, array: Any, holds: Callable) -> None:
    if not has_tracers(array) and (wrong := ~holds(np.asarray(array))).any():
        first = str(np.argwhere(wrong)[0].tolist()) if wrong.ndim else ""
        others = f", like {wrong.sum() - 1:,} more," if wrong.sum() > 1 else ""
        raise ValueError(f"{name}{first}{others} {fault}.")


def _check_enough_points(y: Any, start: Any, bounds: Any) -> None:
    unknowns = trees.size(jax.eval_shape(to_real, start))
    if (feasible := feasible_set(start, bounds, None)) is not None:
        if has_tracers(feasible):  # Any number of parameters may be fixed.
            return
        unknowns = sum(map(np.sum, jax.tree.leaves(jax.tree.map(np.less, *feasible[:2]))))
    if (points := y.size * (1 + jnp.iscomplexobj(y))) < unknowns:
        raise ValueError(f"{points} points cannot determine {unknowns} parameters.")


def _whitening(matrix: Any) -> jax.Array:
    """The matrix that turns residuals with this covariance into independent ones of variance 1."""
    factor = jnp.linalg.cholesky(matrix)
    _refuse(
        "sigma",
        "shows that this covariance matrix is not positive definite",
        factor[-1, -1],
        np.isfinite,
    )
    return jax.lax.linalg.triangular_solve(
        factor, jnp.eye(len(factor), dtype=factor.dtype), left_side=True, lower=True
    )
