"""Eigenvalues, trace, diagonal and spectral density of the Hessian, from products alone."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopt_book.core import trees
from jaxopt_book.core.checks import (
    as_floats,
    check_choice,
    check_count,
    check_inexact,
    check_static,
)
from jaxopt_book.core.compilation import Static, call_compiled, full_matmul_precision
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.dtypes import cast_like, widen
from jaxopt_book.core.jaxprs import coarsest_rounding
from jaxopt_book.core.sharding import ravel
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.objectives.with_data import traced_objective
from jaxopt_book.parts.derivatives.curvature import gauss_newton, hessian
from jaxopt_book.parts.derivatives.modes import value_and_grad

_CURVATURES = {"hessian": hessian, "gauss-newton": gauss_newton}


class Eigenpair(NamedTuple):
    """A Lanczos estimate. An eigenvalue lies within `error` of `value`."""

    value: jax.Array
    vector: Any
    error: jax.Array


class Diagnosis(NamedTuple):
    """The curvature at a point.

    Attributes:
        lowest: The lowest eigenvalue found. The true one is no higher.
        highest: The highest eigenvalue found. The true one is no lower.
        resolution: Eigenvalues smaller than this cannot be told from zero.
        gradient_norm: The Euclidean norm of the gradient. A saddle needs it to be small.
        trace: An unbiased estimate of the trace.
        trace_error: Its standard error.
        diagonal: An unbiased estimate of the diagonal, shaped like the parameters.
        nodes: Eigenvalue estimates, one row a probe.
        weights: The share of the spectrum at each node. They sum to 1.
    """

    lowest: Eigenpair
    highest: Eigenpair
    resolution: jax.Array
    gradient_norm: jax.Array
    trace: jax.Array
    trace_error: jax.Array
    diagonal: Any
    nodes: jax.Array
    weights: jax.Array

    @property
    def is_indefinite(self) -> jax.Array:
        """Whether the loss curves both up and down: a saddle, if the gradient vanishes."""
        return (self.lowest.value < -self.resolution) & (self.highest.value > self.resolution)

    @property
    def condition_number(self) -> jax.Array:
        """A lower bound on highest / lowest. Infinite unless every eigenvalue found is positive."""
        low, high = self.lowest.value, self.highest.value
        return jnp.where(low <= self.resolution, jnp.inf, high / low)

    def density(self, at: ArrayLike, width: ArrayLike | None = None) -> jax.Array:
        """The density of eigenvalues, smoothed by a Gaussian, by default 1% of their range wide."""
        if width is None:
            spread = self.highest.value - self.lowest.value
            width = 0.01 * trees.positive_or(jnp.maximum(spread, jnp.abs(self.highest.value)), 1)
        bump = jax.scipy.stats.norm.pdf
        return jnp.vectorize(lambda x: jnp.sum(self.weights * bump(x, self.nodes, width)))(at)

    def __str__(self) -> str:
        low, high, zero = self.lowest, self.highest, self.resolution
        shape = "singular, or too ill-conditioned to tell"
        if not jnp.isfinite(low.value + high.value):
            shape = "not finite: the loss has no second derivative here"
        elif self.is_indefinite:
            shape = "indefinite: a saddle if the gradient is zero"
        elif low.value - low.error > zero:
            shape = f"positive definite, condition number {self.condition_number:.3g}"
        elif low.value > zero:
            shape = f"positive so far, condition number at least {self.condition_number:.3g}"
        elif low.value < -zero:
            shape = "negative, and nowhere positive"
        return (
            f"curvature    {shape}\n"
            f"eigenvalues  {low.value:.4g} (± {low.error:.1g}) "
            f"to {high.value:.4g} (± {high.error:.1g})\n"
            f"trace        {self.trace:.4g} (± {self.trace_error:.1g})\n"
            f"gradient     {self.gradient_norm:.3g}"
        )


class _Request(NamedTuple):
    curvature: str
    iterations: int
    probes: int
    samples: int


def diagnose(
    value_fn: Callable,
    params: Any,
    *,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    curvature: Literal["hessian", "gauss-newton"] = "hessian",
    iterations: int = 60,
    probes: int = 2,
    samples: int = 50,
    key: jax.Array | None = None,
) -> Diagnosis:
    """Is this a saddle, and how ill-conditioned is it? Print the result, or plot it.

    It takes `iterations * probes + samples` products, and keeps `iterations` vectors.

    Args:
        value_fn: The objective, `(params, *args) -> loss`.
        params: The point, as any pytree.
        args: Data for the objective.
        kwargs: More data, by name.
        curvature: "gauss-newton" needs a `LeastSquares` or `Composite`.
        iterations: Lanczos steps a probe. More sharpen the eigenvalues and the density.
        probes: Lanczos runs from random starts. More smooth the density.
        samples: Random vectors for the trace and the diagonal. With at least as many as there
            are parameters, both are exact.
        key: For the random vectors. The default is fixed.

    Examples:
        >>> at_origin = jb.diagnose(jb.problems.saddle().value_fn, jnp.zeros(2))
        >>> print(at_origin.is_indefinite, f"{at_origin.lowest.value:.2f}")
        True -2.00
    """
    params = as_floats(params)
    check_inexact(params)
    check_choice("curvature", curvature, _CURVATURES)
    check_static(iterations=iterations, probes=probes, samples=samples)
    check_count(
        iterations=iterations, probes=probes, samples=samples, parameters=trees.size(params)
    )
    request = _Request(curvature, int(iterations), int(probes), int(samples))
    key = jax.random.key(0) if key is None else key
    params = cast_like(params, params)
    with full_matmul_precision():
        objective = traced_objective(value_fn, params, args, kwargs)
        return call_compiled(_diagnose, Static(request, request), objective, params, key)


def _diagnose(settings: Static, loss: Structure, params: Any, key: jax.Array) -> Diagnosis:
    request, (x, unravel) = settings.value, ravel(to_real(params))
    objective = loss.of(lambda x: from_real(unravel(x), params))
    product = _CURVATURES[request.curvature](objective, x).product
    lanczos_key, sample_key = jax.random.split(key)

    def as_tree(vector: jax.Array) -> Any:
        return from_real(unravel(vector), widen(params))

    diagonal, trace_error, unit = _diagonal(product, x, request.samples, sample_key)

    def probe(key: jax.Array) -> tuple:
        start = jax.random.normal(key, x.shape, x.dtype)
        # In units of the curvature's own size, so that no norm overflows or underflows.
        nodes, weights, ends = _lanczos(
            lambda v: product(v) / unit, start, min(request.iterations, x.size)
        )
        return unit * nodes, weights, Eigenpair(unit * ends.value, ends.vector, unit * ends.error)

    nodes, weights, ends = jax.lax.map(probe, jax.random.split(lanczos_key, request.probes))
    low = jax.tree.map(lambda a: a[ends.value[:, 0].argmin(), 0], ends)
    high = jax.tree.map(lambda a: a[ends.value[:, 1].argmax(), 1], ends)
    grad = value_and_grad(objective, x, objective.mode)(x)[1]
    # Lanczos adds some rounding of its own, which a model in half precision far exceeds.
    rounding = max(10 * float(jnp.finfo(x.dtype).eps), coarsest_rounding(objective, x))
    steepest = trees.positive_or(trees.largest(grad), 1)
    return Diagnosis(
        lowest=low._replace(vector=as_tree(low.vector)),
        highest=high._replace(vector=as_tree(high.vector)),
        resolution=rounding * jnp.abs(nodes).max(),
        gradient_norm=steepest * trees.norm(grad / steepest),
        trace=diagonal.sum(),
        trace_error=trace_error,
        diagonal=as_tree(diagonal),
        nodes=nodes,
        weights=weights / request.probes,
    )


def _lanczos(
    product: Callable, start: jax.Array, steps: int
) -> tuple[jax.Array, jax.Array, Eigenpair]:
    """Quadrature nodes and weights, and the lowest and highest Ritz pairs."""
    from matfree import decomp

    with jax.default_matmul_precision("highest"):
        tridiagonalize = decomp.tridiag_sym(steps, materialize=False, custom_vjp=False)
        basis, (diagonal, beside), residual, _ = tridiagonalize(product, start)
    basis = basis if basis.shape[0] == steps else basis.T
    beside = jnp.append(beside, trees.norm(residual))
    # With few distinct eigenvalues the process ends early, and what follows is noise or NaN.
    scale = jax.lax.cummax(jnp.abs(diagonal) + beside)
    ends_here = ~(beside > 10 * jnp.finfo(start.dtype).eps * scale)
    # Noise may be long enough to pass for a new direction, but then it is not at a right angle.
    overlaps = jnp.abs(jnp.tril(trees.matmul(basis, basis.T), -1)).max(1)
    is_skew = ~(overlaps < jnp.finfo(start.dtype).eps ** (2 / 3))
    ends_here |= jnp.append(is_skew[1:], False)
    is_valid = jnp.cumsum(ends_here) - ends_here.astype(int) == 0
    beside = jnp.where(is_valid & ~ends_here, beside, 0)
    # The filler lies within the spectrum, is coupled to nothing, and so gets no weight.
    matrix = jnp.diag(jnp.where(is_valid, diagonal, diagonal[0])) + jnp.diag(2 * beside[:-1], 1)
    nodes, vectors = jnp.linalg.eigh(matrix)
    is_ritz = jnp.sum(jnp.where(is_valid[:, None], vectors**2, 0), 0) > 0.5
    ends = jnp.stack(
        [jnp.where(is_ritz, nodes, jnp.inf).argmin(), jnp.where(is_ritz, nodes, -jnp.inf).argmax()]
    )
    ritz = trees.matmul(vectors[:, ends].T, jnp.where(is_valid[:, None], basis, 0))
    return (
        nodes,
        vectors[0] ** 2,
        Eigenpair(nodes[ends], ritz, jnp.abs(beside[-1] * vectors[-1, ends])),
    )


def _diagonal(
    product: Callable, x: jax.Array, samples: int, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Hutchinson's estimate, the standard error of its sum, and the largest entry of a product."""
    is_exact = samples >= x.size
    count = min(samples, x.size)

    def add(total: jax.Array, index: jax.Array) -> tuple[jax.Array, tuple]:
        if is_exact:
            v = jax.nn.one_hot(index, x.size, dtype=x.dtype)
        else:
            v = jax.random.rademacher(jax.random.fold_in(key, index), x.shape, x.dtype)
        image = product(v)
        return total + v * image, (trees.dot(v, image), trees.largest(image))

    total, (traces, peaks) = jax.lax.scan(add, jnp.zeros_like(x), jnp.arange(count))
    unit = trees.positive_or(peaks.max(), 1)
    if is_exact:
        return total, jnp.zeros([], x.dtype), unit
    return total / count, unit * (traces / unit).std(ddof=1) / count**0.5, unit
