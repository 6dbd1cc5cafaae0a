"""A trust-region step like `scaled_step`, for a curvature matrix that is too large to form."""

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.sharding import ravel
from jaxopt_book.parts.derivatives.curvature import Curvature
from jaxopt_book.parts.linear.eigenbasis import estimated_scales
from jaxopt_book.parts.linear.linear_cg import linear_cg
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.dense_step import dense_step, parameter_scales, standing_record
from jaxopt_book.parts.steps.faces import Propose
from jaxopt_book.parts.steps.gain_ratio import Proposal
from jaxopt_book.parts.steps.problem import Problem, Trial

_RTOL, _MOST_ITERATIONS = 1e-3, 500


def matrix_free_step(
    problem: Problem, state: MethodState, curvature: Curvature, scaled: bool
) -> tuple[Trial, MethodState]:
    """Steihaug's method, in parameters that are scaled by estimates of the diagonal."""
    x, unravel = ravel(problem.x)
    scales, record = jnp.ones_like(x), standing_record(state)

    def flat_product(v: jax.Array) -> jax.Array:
        return ravel(curvature.product(unravel(v)))[0]

    if scaled:
        scales, record = parameter_scales(estimated_scales(flat_product, x) ** 2, scales, record)

    def product(v: jax.Array) -> jax.Array:
        return flat_product(v / scales) / scales

    def solver(g: jax.Array, free: jax.Array | None) -> Propose:
        def reduced(v: jax.Array) -> jax.Array:
            return product(v) if free is None else jnp.where(free, product(v), 0)

        def propose(radius: jax.Array, _: jax.Array) -> Proposal:
            p, residual, iterations, _ = linear_cg(
                reduced, -g, radius=radius, rtol=_RTOL, max_iterations=_MOST_ITERATIONS
            )
            predicted = trees.dot(p, g - residual) / 2
            return Proposal(p, predicted, trees.norm(p), jnp.zeros_like(radius), iterations)

        return propose

    trial, new = dense_step(problem, state._replace(memory=record), solver, product, scales)
    return trial, new._replace(products=state.products + new.inner_iterations)
