"""Solves with the Hessian at a minimum, which are right or NaN, even where it is singular."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.drivers.newton_step import RESOLVED
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.chunks import map_in_chunks
from jaxopt_book.parts.derivatives.curvature import Curvature, hessian
from jaxopt_book.parts.derivatives.jacobian import residual_jacobian
from jaxopt_book.parts.linear import eigenbasis
from jaxopt_book.parts.linear.eigenbasis import Eigenbasis, irregular
from jaxopt_book.parts.linear.linear_cg import linear_cg

_DENSE_UP_TO = 1000
# A solution counts if solving for its residual changes it by less than this share.
_MOST_CORRECTION = 0.03
# A curvature is rounding if it changes by this share at one of so many neighbouring points.
_UNSTEADY, _NEIGHBOURS = 0.25, 3
_BLUR = 100

Solve = Callable[[jax.Array], jax.Array]


class Solver(NamedTuple):
    """b -> H⁻¹ b, leaving out flat directions. `checked` gives NaN where that is doubtful."""

    unchecked: Solve
    checked: Solve


def hessian_solver(loss: Structure, x: jax.Array, start: jax.Array, converged: jax.Array) -> Solver:
    """The solver at a flat vector x, which a run has reached from `start`."""
    curvature = hessian(loss, x)
    if x.size <= _DENSE_UP_TO:
        solve, scales, is_reachable = _dense(loss, curvature, x, jnp.maximum(abs(x), abs(start)))
    else:
        solve, scales, is_reachable = _by_products(curvature, x)
    # It moved, so the loss depends on it, but not to second order: as at the minimum of x⁴.
    is_degenerate = (scales == 0) & (x != start)

    def checked(b: jax.Array) -> jax.Array:
        solution = solve(b)
        correction = solve(b - curvature.product(solution))
        sizes = trees.largest(scales * correction), trees.largest(scales * solution)
        is_right = converged & is_reachable(b, solution) & (sizes[0] <= _MOST_CORRECTION * sizes[1])
        # A zero stays one, so that a result which nobody uses spoils no other's derivative.
        is_right |= trees.largest(b) == 0
        return jnp.where(is_right & ~is_degenerate, solution, jnp.nan)

    return Solver(solve, checked)


def _dense(
    loss: Structure, curvature: Curvature, x: jax.Array, sizes: jax.Array
) -> tuple[Solve, jax.Array, Callable]:
    eps, units = float(jnp.finfo(x.dtype).eps), trees.power_of_two(sizes)
    if loss.residual_fns:  # LAPACK separates flat directions a little more cleanly than loops do.
        rough = eigenbasis.of_jacobian(residual_jacobian(loss, x)[1], by_library=True)
    else:
        rough = eigenbasis.of_matrix(curvature.matrix(units), units, by_library=True)
    # Products along the rough directions keep the digits of small curvatures, which a matrix loses.
    lengths = jnp.sqrt(rough.floored(eps))
    whitened = rough.directions / lengths[:, None]
    matrix = trees.matmul(map_in_chunks(curvature.product, whitened), whitened.T)
    values, vectors = jnp.linalg.eigh(matrix)
    norms = jnp.linalg.norm(vectors / lengths[:, None], axis=0)
    basis = Eigenbasis(
        trees.matmul(vectors.T, whitened) / norms[:, None], values / norms**2, rough.scales
    )

    def changes_at_neighbour(number: jax.Array) -> jax.Array:
        product = hessian(loss, x + 4 * eps * abs(x) * irregular(x, number)).product
        stretch = 1.1 + 0.3 * number.astype(x.dtype)  # Or linear code would round just the same.
        again = map_in_chunks(lambda d: trees.dot(d, product(stretch * d)), basis.directions)
        return abs(again / stretch - basis.curvatures)

    noise = jax.lax.map(changes_at_neighbour, jnp.arange(_NEIGHBOURS)).max(0)
    magnitudes = abs(basis.curvatures)
    is_flat = (noise >= _UNSTEADY * magnitudes) | (
        magnitudes <= (RESOLVED * eps) ** 2 * magnitudes.max()
    )

    def solve(b: jax.Array) -> jax.Array:
        return basis.solve(b, jnp.where(is_flat, jnp.inf, basis.curvatures))

    # A flat direction is known only so well, and b may seem to have that much of a part along it.
    blur = RESOLVED * eps + _BLUR * jnp.maximum(noise, magnitudes) / magnitudes.max()

    def is_reachable(b: jax.Array, _solution: jax.Array) -> jax.Array:
        along = trees.matmul(basis.directions, b)
        return jnp.all(~is_flat | (abs(along) <= blur * trees.norm(along)))

    return solve, basis.scales, is_reachable


def _by_products(curvature: Curvature, x: jax.Array) -> tuple[Solve, jax.Array, Callable]:
    eps = float(jnp.finfo(x.dtype).eps)
    scales = eigenbasis.estimated_scales(curvature.product, x)
    divisors = trees.positive_or(scales, 1)

    def solve(b: jax.Array) -> jax.Array:
        def balanced(v: jax.Array) -> jax.Array:
            return curvature.product(v / divisors) / divisors + eps * v

        return linear_cg(balanced, b / divisors, rtol=eps**0.75).x / divisors

    def is_reachable(b: jax.Array, solution: jax.Array) -> jax.Array:
        missed = (b - curvature.product(solution)) / divisors
        return trees.norm(missed) <= eps ** (1 / 3) * trees.norm(b / divisors)

    return solve, scales, is_reachable
