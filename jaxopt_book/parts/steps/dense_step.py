"""A trust-region step on a dense curvature matrix."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.sharding import ravel
from jaxopt_book.core.status import StepStatus
from jaxopt_book.parts.derivatives.curvature import Curvature
from jaxopt_book.parts.derivatives.modes import Linear
from jaxopt_book.parts.linear.exact_step import exact_step
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.faces import Propose, within_bounds
from jaxopt_book.parts.steps.gain_ratio import Proposal, carried_radius, gain_ratio_step
from jaxopt_book.parts.steps.problem import Problem, Trial

# The first step goes at most so many times as far as the parameters would go one at a time.
_FIRST_REACH = 10


def zero_scales(x: Any) -> jax.Array:
    """The record of scales before the first step."""
    return jnp.zeros(trees.size(x), trees.dtype(x))


def standing_record(state: MethodState) -> jax.Array:
    """The record of scales, unless a step failed: a scale long outgrown can hide a direction."""
    return jnp.where(state.status == StepStatus.REJECTED, 0, state.memory)


def _working_units(x: jax.Array, record: jax.Array) -> jax.Array:
    """A unit for each parameter in which its curvature neither overflows nor underflows."""
    return trees.power_of_two(jnp.where(record > 0, 1 / record, x))


def parameter_scales(
    diagonal: jax.Array, units: jax.Array, record: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Roots of a curvature's diagonal, given in units, but at least the record; and the new one."""
    record = jnp.maximum(record, jnp.sqrt(trees.positive_or(diagonal, 0)) / units)
    return trees.positive_or(record, trees.positive_or((record * units).max(), 1) / units), record


def scaled_step(
    problem: Problem, state: MethodState, curvature: Curvature, scaled: bool = True
) -> tuple[Trial, MethodState]:
    """An exact trust-region step that measures each parameter by the curvature along it."""
    x, g = ravel(problem.x)[0], ravel(problem.rhs)[0]
    record = standing_record(state)
    units = _working_units(x, record) if scaled else jnp.ones_like(x)
    matrix = curvature.matrix(units)
    # Where the loss is steep but flat, take the least curvature that a sum of squares would have.
    implied = (g * units) ** 2 / (2 * trees.positive_or(jnp.abs(problem.value), jnp.inf))
    diagonal = jnp.maximum(jnp.abs(matrix.diagonal()), implied)
    scales, record = parameter_scales(diagonal, units, record)
    if scaled:
        matrix = matrix / (scales * units)[:, None] / (scales * units)[None]

    def solver(g: jax.Array, free: jax.Array | None) -> Propose:
        return functools.partial(exact_step, of_the_free(matrix, free), g)

    state = state._replace(memory=record)
    return dense_step(problem, state, solver, product_with(matrix), scales if scaled else None)


def of_the_free(matrix: jax.Array, free: jax.Array | None) -> jax.Array:
    """The matrix, with the identity's rows and columns for the parameters that are not free."""
    if free is None:
        return matrix
    return jnp.where(free[:, None] & free[None], matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def product_with(matrix: jax.Array) -> Linear:
    """v -> B v. B may be infinite for a parameter on its bound, which then has no part in v."""
    return lambda v: trees.matmul(jnp.where(jnp.isfinite(matrix), matrix, 0), v)


def dense_step(
    problem: Problem,
    state: MethodState,
    solver: Callable[[jax.Array, jax.Array | None], Propose],
    product: Linear,
    scales: jax.Array | None = None,
    at_least: jax.Array | float = 0.0,
) -> tuple[Trial, MethodState]:
    """Control the steps of a solver that works on flat vectors of scales * x.

    `solver(g, free)` gives the proposals for a gradient, in the free parameters or for None in
    all. `product` multiplies by the curvature of their model. `at_least` is a radius to try first
    if it is larger than the one carried over.
    """
    x, unravel = ravel(problem.x)

    def over_scales(vector: jax.Array) -> jax.Array:
        return vector if scales is None else vector / scales

    def proposer(free: Any) -> Propose:
        g = over_scales(ravel(problem.on(free).rhs)[0])
        solve = solver(g, None if free is None else ravel(free)[0])

        def propose(radius: jax.Array, damping: jax.Array) -> Proposal:
            proposal = solve(radius, damping)
            return proposal._replace(step=unravel(over_scales(proposal.step)))

        return propose

    def curved(v: Any) -> Any:
        flat = ravel(v)[0]
        return unravel(product(flat) if scales is None else scales * product(scales * flat))

    propose = within_bounds(problem, proposer, lambda: curved)
    radius = jnp.maximum(carried_radius(state, _first_radius(problem, scales)), at_least)
    trial, state = gain_ratio_step(problem, state, propose, radius)
    return trial, state._replace(products=state.products + x.size)


def _first_radius(problem: Problem, scales: jax.Array | None) -> jax.Array:
    """A tenth of the start's length, which is cautious unless the start is far from the origin.

    Scales give a length that needs no origin: that of moving each parameter to its own minimum.
    """
    x, g = ravel(problem.x)[0], ravel(problem.rhs)[0]
    if scales is None:
        return trees.positive_or(0.1 * trees.norm(x), x.size**0.5)
    by_slopes = trees.positive_or(_FIRST_REACH * trees.norm(g / scales), 1)
    return jnp.minimum(trees.positive_or(0.1 * trees.norm(scales * x), jnp.inf), by_slopes)
