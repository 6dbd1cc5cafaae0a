"""Levenberg-Marquardt, in the trust-region form of Moré (1978)."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.methods import method
from jaxopt_book.core import trees
from jaxopt_book.core.memory_limit import check_fits, fits
from jaxopt_book.core.sharding import ravel
from jaxopt_book.objectives.feasible import only
from jaxopt_book.objectives.objective import Structure, half_sum_of_squares
from jaxopt_book.parts.derivatives.curvature import gauss_newton_or_hessian
from jaxopt_book.parts.derivatives.jacobian import (
    column_units,
    residual_count,
    residual_jacobian,
    residual_vector,
)
from jaxopt_book.parts.derivatives.modes import value_and_grad
from jaxopt_book.parts.linear import gram_schmidt
from jaxopt_book.parts.linear.bend import Bend
from jaxopt_book.parts.linear.normal_equations import column_squares, normal_equations_solver
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.dense_step import (
    dense_step,
    parameter_scales,
    scaled_step,
    standing_record,
    zero_scales,
)
from jaxopt_book.parts.steps.faces import Propose
from jaxopt_book.parts.steps.matrix_free_step import matrix_free_step
from jaxopt_book.parts.steps.problem import Problem, Trial

# Bending doubles the cost of a step. Most fits end sooner, and the rest are in a curved valley.
_BEND_AFTER = 15


@known_by_settings
def levenberg_marquardt(
    scaled: bool = True, memory_limit_gb: float | None = None
) -> optax.GradientTransformationExtraArgs:
    """Newton steps with adaptive damping (section 8.6.1).

        step = -(B + alpha D²)⁻¹ g

    B is the Gauss-Newton matrix of a `LeastSquares` or `Composite` objective, and the Hessian of
    a plain one. alpha follows how well B predicted the last step. On a `LeastSquares` that is not
    soon solved, steps also bend to follow a curved valley, and shorten where it curves sharply
    (geodesic acceleration, Transtrum and Sethna 2012).

    Args:
        scaled: Let D² be the largest diagonal of B so far, which makes the parameters' units
            irrelevant. False gives D = I, which suits the weights of a network.
        memory_limit_gb: A problem whose matrices would need more takes its steps by conjugate
            gradients, on products with B and preconditioned by D. The default is 4.

    Examples:
        >>> fit = jb.LeastSquares(lambda x: jnp.exp(x) - 2)
        >>> print(f"{jb.minimize(fit, 0.0, jb.levenberg_marquardt()).params:.5f}")
        0.69315
    """

    def is_dense(objective: Structure, x: Any) -> bool:
        return fits(x, memory_limit_gb, _rows(objective, x))

    def advance(problem: Problem, state: MethodState) -> tuple[Trial, MethodState]:
        objective, x = problem.objective, problem.x
        if not is_dense(objective, x):
            return matrix_free_step(problem, state, gauss_newton_or_hessian(objective, x), scaled)
        # That leaves only a vmap to be refused, whose lanes are not known until it is applied.
        check_fits(problem.grad, memory_limit_gb, "memory_limit_gb=0", _rows(objective, x))
        if _is_sum_of_squares(problem):
            return _least_squares_step(problem, state, scaled)
        return scaled_step(problem, state, gauss_newton_or_hessian(objective, x), scaled)

    def model_at(problem: Problem) -> tuple[jax.Array, jax.Array] | None:
        has_jacobian = _is_sum_of_squares(problem) and is_dense(problem.objective, problem.x)
        return _linearized(problem.objective, problem.x) if has_jacobian else None

    return method(advance, zero_scales, model_at=model_at)


def _rows(objective: Structure, x: Any) -> int | None:
    return residual_count(objective, x) if objective.residual_fns else None


def _is_sum_of_squares(problem: Problem) -> bool:
    has_penalty = problem.face is not None and problem.face.slopes is not None
    return bool(problem.objective.residual_fns) and not has_penalty


def _linearized(objective: Structure, x: Any) -> tuple[jax.Array, jax.Array]:
    """The residuals, and the columns of their Jacobian."""
    r, j = residual_jacobian(objective, x)
    return r, j.T


def _least_squares_step(
    problem: Problem, state: MethodState, scaled: bool
) -> tuple[Trial, MethodState]:
    objective, (x, unravel) = problem.objective, ravel(problem.x)
    r, columns = problem.model or _linearized(objective, problem.x)
    if (face := problem.face) is not None:  # A parameter on its bound may have an infinite slope.
        columns = jnp.where(ravel(face.free)[0][:, None] | jnp.isfinite(columns), columns, 0)
    # Tiny residuals are magnified for this step, because their squares would underflow.
    zoom = 1 / trees.power_of_two(jnp.sqrt(jnp.clip(problem.value, jnp.finfo(r.dtype).tiny, 1)))
    record, units = standing_record(state), jnp.ones_like(x)
    if scaled:
        on_record = 1 / trees.power_of_two(record)
        units = trees.when(record.min() == 0, functools.partial(column_units, columns.T), on_record)
    r, columns = zoom * r, columns * units[:, None]
    slopes, is_narrow = trees.matmul(columns, r), gram_schmidt.suits(columns)
    squares = jnp.sum(columns * columns, 1) if is_narrow else column_squares(columns.T)
    scales, record = parameter_scales(squares, units, record)
    scales = scales if scaled else units

    def missed(step: jax.Array) -> jax.Array:
        p = step / (scales * units)
        point = x + p * units / zoom
        if face is not None:
            point = ravel(face.inside(unravel(point)))[0]
            p = (point - x) * zoom / units
        return zoom * residual_vector(objective, unravel(point)) - r - trees.matmul(p, columns)

    kept, bend = _share_kept(problem), Bend(state.evaluations >= _BEND_AFTER, missed)
    zoomed = _zoomed(problem, zoom, half_sum_of_squares(r), unravel(slopes * zoom / units), kept)

    def solver(_: jax.Array, free: jax.Array | None) -> Propose:
        def own(array: jax.Array) -> jax.Array:
            return array if free is None else jnp.where(free, array.T, 0).T

        sizes = scales * units
        if is_narrow:
            return gram_schmidt.gram_schmidt_solver(
                own(columns), kept * r, sizes, own(squares), bend
            )
        return normal_equations_solver(own(columns).T, kept * r, sizes, kept * own(slopes), bend)

    def product(v: jax.Array) -> jax.Array:
        image = trees.matmul(v / (scales * units), columns)
        return trees.matmul(columns, image) / (scales * units)

    state = state._replace(step_size=zoom * state.step_size, memory=record)
    trial, new = dense_step(zoomed, state, solver, product, zoom * scales)
    # A bend takes one more evaluation a try.
    bend_evaluations = jnp.where(bend.is_wanted, new.evaluations - state.evaluations, 0)
    grad = trees.scale(1 / zoom, trees.scale(1 / zoom, trial.grad))
    return trial._replace(value=trial.value / zoom / zoom, grad=grad), new._replace(
        step_size=new.step_size / zoom, evaluations=new.evaluations + bend_evaluations
    )


def _share_kept(problem: Problem) -> jax.Array | float:
    """How much of the gradient is left after an earlier link, such as clipping."""
    if problem.rhs is problem.grad:
        return 1.0
    whole = trees.largest(_where_free(problem, problem.grad))
    return trees.positive_or(trees.largest(problem.rhs) / whole, 1)


def _where_free(problem: Problem, grad: Any) -> Any:
    return grad if problem.face is None else only(problem.face.free, grad)


def _zoomed(problem: Problem, zoom: jax.Array, value: jax.Array, grad: Any, kept: Any) -> Problem:
    """The problem of the residuals times `zoom`, which has this value and gradient."""
    objective, unravel = problem.objective, ravel(problem.x)[1]

    def loss(x: Any) -> jax.Array:
        return half_sum_of_squares(zoom * residual_vector(objective, x))

    def look(x: Any) -> tuple[jax.Array, Any, Any]:
        r, columns = model = _linearized(objective, x)
        return half_sum_of_squares(zoom * r), unravel(zoom * trees.matmul(columns, zoom * r)), model

    return dataclasses.replace(
        problem,
        evaluate=lambda x: value_and_grad(loss, x, objective.mode)(x),
        look=look if problem.model else None,
        value=value,
        grad=grad,
        rhs=trees.scale(kept, _where_free(problem, grad)),
    )
