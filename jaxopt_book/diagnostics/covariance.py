"""Error bars: the covariance of the parameters of a fit or of a likelihood."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core import trees
from jaxopt_book.core.batching import call_sequentially_under_vmap
from jaxopt_book.core.checks import as_floats, check_inexact
from jaxopt_book.core.compilation import Static, call_compiled, full_matmul_precision
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.dtypes import cast_like
from jaxopt_book.core.memory_limit import DEFAULT_GB, check_memory, dense_gb
from jaxopt_book.core.sharding import ravel
from jaxopt_book.objectives.feasible import FeasibleSet
from jaxopt_book.objectives.least_squares import LeastSquares
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.objectives.robust import Softening
from jaxopt_book.objectives.with_data import traced_objective
from jaxopt_book.parts.derivatives.chunks import map_in_chunks
from jaxopt_book.parts.derivatives.curvature import hessian
from jaxopt_book.parts.derivatives.jacobian import (
    column_units,
    residual_count,
    residual_jacobian,
    residual_vector,
)
from jaxopt_book.parts.derivatives.modes import push_forward
from jaxopt_book.parts.linear import eigenbasis

# A singular value or eigenvalue counts if it is so many times the rounding of the largest.
_RESOLVED = 4
# A parameter takes part in a flat direction if its share is so many times what rounding mixes in.
_TAKES_PART = 10
# An error bar means nothing if, within this share of it, the model's slope changes by half.
_PROBE = 0.01


class Errors(NamedTuple):
    """For parameters as one vector.

    Attributes:
        covariance: Infinite in the rows and columns of the undetermined parameters.
        stderr: The roots of its diagonal, which the dtype may hold where it cannot hold that.
        correlation: 0 for a parameter whose error is 0 or infinite.
        is_undetermined: Which parameters the data do not determine.
        reduced_chi_square: The sum of squared residuals over the degrees of freedom.
        degrees_of_freedom: The residuals less the parameters that are not fixed.
    """

    covariance: jax.Array
    stderr: jax.Array
    correlation: jax.Array
    is_undetermined: jax.Array
    reduced_chi_square: jax.Array
    degrees_of_freedom: jax.Array


def covariance(
    objective: Callable,
    params: optax.Params,
    args: Any = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    absolute_sigma: bool = False,
) -> jax.Array:
    """The covariance matrix of the parameters at a minimum, ordered as `ravel_pytree` orders them.

    For a `LeastSquares` it is s² (JᵀJ)⁻¹, from the SVD of the Jacobian, with the residuals' own
    variance s². Any other objective is taken as a negative log likelihood, summed over the data,
    and gives the inverse of its Hessian. A parameter that the data do not determine has infinite
    entries.

    Args:
        objective: As for `minimize`.
        params: The minimum.
        args: Data for the objective.
        kwargs: More data, by name.
        absolute_sigma: The residuals are already in units of their standard deviations, so s is 1.

    Examples:
        >>> mean_of = jb.LeastSquares(lambda mean, y: y - mean)
        >>> print(f"{jb.covariance(mean_of, 2.0, jnp.array([1.0, 2.0, 3.0]))[0, 0]:.4f}")
        0.3333
    """
    params = as_floats(params)
    check_inexact(params)
    return errors_of(objective, params, args, kwargs, absolute_sigma, None).covariance


def errors_of(
    objective: Callable,
    params: optax.Params,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    absolute_sigma: bool,
    feasible: FeasibleSet | None,
) -> Errors:
    """As `covariance`. A parameter whose bounds are equal is known, and has no variance."""
    params, softening = cast_like(params, params), Softening("linear", 1.0)
    if isinstance(objective, LeastSquares) and objective.robust and not objective.is_overridden:
        objective, softening = objective.robust
    settings = softening.loss, bool(absolute_sigma)
    with full_matmul_precision():
        traced = traced_objective(objective, params, args, kwargs)
        return call_compiled(
            _errors, traced, params, softening.scale, feasible, Static(settings, settings)
        )


def check_covariance_fits(params: Any, rows: int) -> None:
    size = trees.size(params)
    subject = f"With {size:,} parameters, the matrices for their errors"
    remedy = "To fit without error bars, call minimize on a LeastSquares."
    check_memory(params, dense_gb(params, max(rows, size)), DEFAULT_GB, subject, remedy)


def _errors(
    loss: Structure, params: Any, scale: Any, feasible: FeasibleSet | None, settings: Static
) -> Errors:
    x, unravel = ravel(to_real(params))
    objective = loss.of(lambda x: from_real(unravel(x), params))
    rows = residual_count(objective, x) if objective.residual_fns else None
    check_covariance_fits(x, rows or x.size)
    if rows is None:
        return _of_likelihood(objective, x)
    lower, upper = jnp.full_like(x, -jnp.inf), jnp.full_like(x, jnp.inf)
    if feasible is not None:
        lower, upper = (ravel(to_real(side))[0] for side in feasible[:2])
    name, absolute_sigma = settings.value
    return _of_fit(objective, x, lower, upper, Softening(name, scale), absolute_sigma)


def _of_likelihood(objective: Structure, x: jax.Array) -> Errors:
    units = trees.power_of_two(jax.lax.stop_gradient(x))
    matrix = hessian(objective, x).matrix(units)
    basis = eigenbasis.of_matrix(jax.lax.stop_gradient(matrix), jnp.ones_like(x))
    inverse, is_undetermined = _inverse(basis, jnp.finfo(x.dtype).eps)
    errors = _in_units(_with_derivative(inverse, matrix), units, is_undetermined)
    return Errors(*errors, is_undetermined, jnp.full([], jnp.inf, x.dtype), jnp.int32(0))


def _of_fit(
    objective: Structure,
    x: jax.Array,
    lower: jax.Array,
    upper: jax.Array,
    softening: Softening,
    absolute_sigma: bool,
) -> Errors:
    r, j = residual_jacobian(objective, x)
    is_fixed, eps = lower == upper, jnp.finfo(x.dtype).eps
    j = jnp.where(~is_fixed[None] & jnp.isfinite(j).all(0)[None], j, 0)
    # In these units nothing overflows or underflows, whatever the problem's own.
    units = column_units(jax.lax.stop_gradient(j))
    size = trees.power_of_two(jax.lax.stop_gradient(trees.largest(r)))
    j, freedom = j * units[None], (len(r) - jnp.sum(~is_fixed)).astype(jnp.int32)

    fixed_j = jax.lax.stop_gradient(j)
    basis = call_sequentially_under_vmap(lambda: eigenbasis.of_jacobian(fixed_j))
    inverse, is_undetermined = _inverse(basis, eps * eps * _RESOLVED)
    steps = _PROBE * size * trees.norm(r / size) / len(r) ** 0.5 * units / basis.scales
    probes = jax.lax.stop_gradient((x, steps, units, lower, upper))
    is_undetermined = (is_undetermined | _has_no_steady_slope(objective, *probes)) & ~is_fixed

    # Huber's covariance of an M-estimate. With the linear loss, the pull is r and its slope 1.
    pull, slope = _pull_and_slope(softening, r)
    per_freedom = 1 / jnp.maximum(freedom, 1).astype(x.dtype)
    pull_norm = size * trees.safe_sqrt(jnp.sum((pull / size) ** 2))
    if not absolute_sigma:
        spread = units * (pull_norm * jnp.sqrt(per_freedom) / slope)
    elif softening.loss == "linear":
        spread = units
    else:  # On noise of variance 1, no robust estimate scatters less than that of least squares.
        spread = units * jnp.maximum(pull_norm / len(r) ** 0.5 / slope, 1)
    inverse = _with_derivative(inverse, trees.matmul(j.T, j))
    is_unknown = is_undetermined | (~is_fixed & (freedom < 1) & (not absolute_sigma))
    chi_square = jnp.where(freedom > 0, jnp.sum(r * r) * per_freedom, jnp.inf)
    return Errors(*_in_units(inverse, spread, is_unknown), is_undetermined, chi_square, freedom)


def _inverse(basis: eigenbasis.Eigenbasis, rounding: Any) -> tuple[jax.Array, jax.Array]:
    """The inverse without its flat directions, and the parameters that have a part in those."""
    largest = basis.curvatures.max()
    is_flat = ~(basis.curvatures > _RESOLVED * rounding * largest)
    weights = jnp.where(is_flat, 0, 1 / jnp.where(is_flat, 1, basis.curvatures))
    inverse = trees.matmul(basis.directions.T * weights[None], basis.directions)
    shares = (basis.directions * trees.positive_or(basis.scales, 1)[None]) ** 2
    in_flat, variances = (trees.matmul(w.astype(shares.dtype), shares) for w in (is_flat, weights))
    # Undetermined: even with a curvature that rounding could hide, they would dominate its error.
    is_undetermined = in_flat > _TAKES_PART * _RESOLVED * rounding * largest * variances
    return inverse, is_undetermined | ~(basis.scales > 0)


def _has_no_steady_slope(
    objective: Structure,
    x: jax.Array,
    steps: jax.Array,
    units: jax.Array,
    lower: jax.Array,
    upper: jax.Array,
) -> jax.Array:
    """For each parameter, whether the residuals' slope in it changes by half within its step.

    That is so on a plateau, as for the rate of an exponential that has died before the data begin.
    """

    def slope_changes(axis: jax.Array) -> jax.Array:
        there = jnp.clip(jnp.where(axis > 0, x + trees.positive_or(steps, 0), x), lower, upper)

        def slope_at(point: jax.Array) -> jax.Array:
            push = push_forward(lambda x: residual_vector(objective, x), point, objective.mode)
            return push(axis * units)

        here, beyond = jax.vmap(slope_at)(jnp.stack([x, there]))
        return trees.norm(beyond - here) > trees.norm(here) / 2

    return map_in_chunks(slope_changes, jnp.eye(x.size, dtype=x.dtype))


def _pull_and_slope(softening: Softening, r: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The loss's derivative in each residual, and the mean of its second derivatives."""
    pull_at = jax.grad(lambda r: jnp.sum(softening(r) ** 2) / 2)
    pull, slopes = jax.jvp(pull_at, (r,), (jnp.ones_like(r),))
    return pull, trees.positive_or(slopes.mean(), 0)


@jax.custom_jvp
def _with_derivative(inverse: jax.Array, matrix: jax.Array) -> jax.Array:
    """The inverse of `matrix`, computed without derivatives, with those of every order."""
    return inverse


@_with_derivative.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    inverse = _with_derivative(*primals)
    return inverse, -trees.matmul(trees.matmul(inverse, tangents[1]), inverse)


def _in_units(
    inverse: jax.Array, units: jax.Array, is_unknown: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The covariance, standard errors and correlation of diag(units) inverse diag(units)."""
    either, roots = is_unknown[:, None] | is_unknown[None], trees.safe_sqrt(inverse.diagonal())
    divisors = trees.positive_or(roots, 1)
    return (
        jnp.where(either, jnp.inf, inverse * units[:, None] * units[None]),
        jnp.where(is_unknown, jnp.inf, roots * units),
        jnp.where(either, 0, inverse / divisors[:, None] / divisors[None]),
    )
