"""The Newton step by which a final point is judged, on the best curvature at hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.sharding import ravel
from jaxopt_book.core.status import CGStatus
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.curvature import matrix_of, mended
from jaxopt_book.parts.derivatives.jacobian import residual_jacobian
from jaxopt_book.parts.derivatives.modes import push_forward
from jaxopt_book.parts.linear import eigenbasis
from jaxopt_book.parts.linear.cholesky import inverse_factor
from jaxopt_book.parts.linear.linear_cg import linear_cg

DENSE_UP_TO = 256
# A singular value counts if it is so many times the rounding of the largest.
RESOLVED = 4
# An eigenvalue of the Hessian has a digit to spare if it is so many times that rounding.
_TRUSTED = 30
_CG_RTOL, _FIRST_LOOK = 1e-4, 5


class NewtonStep(NamedTuple):
    """The step, and what its curvature B shows. CG shows none of the last four.

    Attributes:
        step: -|B|⁻¹ g.
        scales: The roots of B's diagonal.
        drift: The part of the way from the start along which B is flat to rounding.
        is_singular: Whether it is flat in any direction.
        lost_rank: Whether the Jacobian is flat in more directions than it was at the start.
        way_down: A step on which negative curvature lowers the loss by 1. Zero if it has none.
    """

    step: Any
    scales: Any
    drift: Any
    is_singular: jax.Array
    lost_rank: jax.Array
    way_down: Any


def newton_step(
    objective: Structure,
    zoom: jax.Array,
    x: Any,
    grad: Any,
    gradient: Callable[[Any], Any],
    start: Any,
    eps: float,
    most_products: jax.Array | None,
    is_thorough: bool,
) -> tuple[NewtonStep, jax.Array]:
    """The step for zoom² times the objective, whose `gradient` at x is `grad`.

    B is the Hessian, scaled to a unit diagonal. If it is safely positive definite, a factorization
    gives the step. Otherwise only a thorough call does, and the last result says whether the step
    stands. A large problem gets CG, which takes `most_products`, or for None only a first look.
    """
    product, stands = push_forward(gradient, x, objective.mode), jnp.bool_(True)
    if trees.size(x) > DENSE_UP_TO:
        return _by_products(product, grad, eps, most_products), stands
    (g, unravel), here, first = ravel(grad), ravel(x)[0], ravel(start)[0]
    units = trees.power_of_two(jnp.maximum(abs(here), abs(first)))
    matrix = matrix_of(product, x, units)
    found, is_regular = _by_factorization(matrix, units, g, eps)

    def jacobian_at(point: jax.Array) -> jax.Array:
        return zoom * residual_jacobian(objective, unravel(point))[1]

    def at_odd_point() -> NewtonStep:
        basis = eigenbasis.of_matrix(mended(matrix, gradient, x, units), units)
        jacobian = jacobian_at if objective.residual_fns else None
        return _by_eigenbasis(basis, jacobian, g, here, first, eps)

    if is_thorough:
        found = trees.when(~is_regular, at_odd_point, found)
    found = NewtonStep(*(unravel(field) if field.ndim else field for field in found))
    return found, stands if is_thorough else is_regular


def _by_factorization(
    matrix: jax.Array, units: jax.Array, g: jax.Array, eps: float
) -> tuple[NewtonStep, jax.Array]:
    """The step, and whether the smallest eigenvalue of B is sure to have a digit to spare."""
    matrix, divisors, roots = eigenbasis.balanced(matrix)
    factor, shrink = inverse_factor(matrix), units / divisors
    step = -shrink * trees.matmul(trees.matmul(factor, shrink * g), factor)
    # The traces of B and of its inverse bound its condition number.
    is_regular = len(matrix) * jnp.sum(factor * factor) * _TRUSTED * eps < 1
    no, zeros = jnp.bool_(False), jnp.zeros_like(g)
    return NewtonStep(step, roots / units, zeros, no, no, zeros), is_regular


def _by_eigenbasis(
    basis: eigenbasis.Eigenbasis,
    jacobian_at: Callable[[jax.Array], jax.Array] | None,
    g: jax.Array,
    here: jax.Array,
    first: jax.Array,
    eps: float,
) -> NewtonStep:
    """The step with the magnitudes of B's eigenvalues, floored at eps of the largest.

    Where B is singular to rounding, the Jacobian of a sum of squares sees further.
    """
    shares = basis.curvatures / trees.positive_or(jnp.abs(basis.curvatures).max(), 1)
    lowest = shares.argmin()
    length = jnp.where(shares[lowest] < -_TRUSTED * eps, jnp.sqrt(-2 / basis.curvatures[lowest]), 0)
    way_down = length * basis.directions[lowest]
    found = basis, basis.floored(eps), abs(shares) <= RESOLVED * eps, jnp.bool_(False)

    def basis_at(point: jax.Array) -> tuple[eigenbasis.Eigenbasis, jax.Array]:
        basis = eigenbasis.of_jacobian(jacobian_at(point))  # type: ignore[misc]
        return basis, basis.curvatures <= (RESOLVED * eps) ** 2 * basis.curvatures.max()

    def by_jacobian() -> tuple:
        bases, (is_flat, was_flat) = jax.lax.map(basis_at, jnp.stack([here, first]))
        basis = jax.tree.map(lambda both: both[0], bases)
        curvatures = jnp.where(is_flat, basis.floored(eps), basis.curvatures)
        return basis, curvatures, is_flat, is_flat.sum() > was_flat.sum()

    if jacobian_at is not None:
        found = trees.when(~(shares.min() > _TRUSTED * eps), by_jacobian, found)
    basis, curvatures, is_flat, lost_rank = found
    return NewtonStep(
        step=basis.solve(-g, curvatures),
        scales=basis.scales,
        drift=basis.part_along(is_flat, here - first),
        is_singular=is_flat.any(),
        lost_rank=lost_rank,
        way_down=jnp.nan_to_num(way_down),
    )


def _by_products(product: Any, grad: Any, eps: float, most_products: Any) -> NewtonStep:
    if most_products is None:
        scales, most_products = eigenbasis.estimated_scales(product, grad, 1), _FIRST_LOOK
    else:
        scales = eigenbasis.estimated_scales(product, grad)
    divisors = jax.tree.map(lambda scale: trees.positive_or(scale, jnp.inf), scales)

    def balanced(v: Any) -> Any:
        return trees.add_scale(trees.div(product(trees.div(v, divisors)), divisors), eps, v)

    downhill = trees.scale(-1, trees.div(grad, divisors))
    solved = linear_cg(balanced, downhill, rtol=_CG_RTOL, max_iterations=most_products)
    # Without a product, as where the Hessian is NaN, nothing is known.
    is_broken = solved.status == CGStatus.NON_FINITE
    step = trees.scale(jnp.where(is_broken, jnp.nan, 1), trees.div(solved.x, divisors))
    no, zeros = jnp.bool_(False), jax.tree.map(jnp.zeros_like, grad)
    return NewtonStep(step, scales, drift=zeros, is_singular=no, lost_rank=no, way_down=zeros)
