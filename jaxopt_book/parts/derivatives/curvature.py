"""The Hessian and the Gauss-Newton matrix, as products and as dense matrices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.jaxprs import can_trace
from jaxopt_book.core.sharding import ravel
from jaxopt_book.objectives.objective import Mode, Structure, loss_alone
from jaxopt_book.objectives.per_example import PerExample
from jaxopt_book.parts.derivatives.chunks import images_of_basis, map_in_chunks
from jaxopt_book.parts.derivatives.jacobian import jacobian
from jaxopt_book.parts.derivatives.modes import (
    Linear,
    exact_push,
    pull_back,
    push_by_differences,
    push_forward,
    value_and_grad,
)


class Curvature(NamedTuple):
    """A symmetric matrix B at one point.

    Attributes:
        product: v -> B v on trees shaped like the point. The objective is linearized only
            once, unless it uses `jax.checkpoint`.
        matrix: () -> B, ordered as `ravel_pytree` orders the point, and built in chunks. Given a
            vector of units u, it is diag(u) B diag(u), which may be finite where B overflows.
    """

    product: Linear
    matrix: Callable[..., jax.Array]


def _symmetric(matrix: jax.Array) -> jax.Array:
    return (matrix + matrix.T) / 2


def _rows_of(product: Linear, x: Any, units: jax.Array | None) -> jax.Array:
    if units is None:
        return images_of_basis(product, x)
    sizes = ravel(x)[1](units)
    return images_of_basis(lambda v: product(trees.mul(v, sizes)), x) * units[None]


def matrix_of(product: Linear, x: Any, units: jax.Array | None) -> jax.Array:
    """The matrix of a symmetric product at x, in units as for `Curvature.matrix`."""
    return _symmetric(_rows_of(product, x, units))


def _gradient_of(objective: Structure, x: Any, mode: Mode) -> Callable:
    evaluate = value_and_grad(objective, x, mode)
    return lambda x: evaluate(x)[1]


def has_second_derivative(objective: Structure, x: Any) -> bool:
    gradient = _gradient_of(objective, x, objective.mode)
    return can_trace(lambda x: exact_push(gradient, x, objective.mode)(x), x)  # type: ignore[misc]


def hessian(objective: Callable, x: Any, mode: Mode | None = None) -> Curvature:
    """The Hessian at a real pytree x. Its matrix is that of `jax.hessian`.

    Differences of gradients stand in if the objective has no second derivative, and for a matrix
    that comes out as NaN, as that of 0 ** x does. `mode` overrides the objective's own.

    Examples:
        >>> print(jb.parts.hessian(lambda x: x[0] ** 2 * x[1], jnp.ones(2)).matrix())
        [[2. 2.]
         [2. 0.]]
    """
    loss = loss_alone(objective)
    gradient = _gradient_of(loss, x, mode or loss.mode)
    exact = exact_push(gradient, x, mode or loss.mode)
    product = exact or push_by_differences(gradient, x)

    def matrix(units: jax.Array | None = None) -> jax.Array:
        # Made symmetric after the branch, or XLA would compute it again for its transpose.
        rows = _rows_of(product, x, units)
        return _symmetric(rows if exact is None else mended(rows, gradient, x, units))

    return Curvature(product, matrix)


def mended(matrix: jax.Array, gradient: Callable, x: Any, units: jax.Array | None) -> jax.Array:
    """The Hessian, or if that is not finite, one from differences of the gradient."""
    return trees.when(
        ~jnp.isfinite(matrix.sum()),
        lambda: matrix_of(push_by_differences(gradient, x), x, units),
        matrix,
    )


def gauss_newton(objective: Callable, x: Any, mode: Mode | None = None) -> Curvature:
    """Jᵀ H J for a `LeastSquares` or `Composite`: J of the model, H of the loss in its outputs.

    For squared error and softmax cross-entropy this is also the Fisher matrix.
    """
    loss = loss_alone(objective)
    fns, output_loss, mode = loss.model_fns, loss.output_loss, mode or loss.mode
    if not fns:
        raise TypeError(
            "Gauss-Newton curvature needs to see the model inside the loss. Give the objective "
            "as LeastSquares(residual_fn) or Composite(model_fn, loss_fn)."
        )

    @jax.jit
    def own_outputs(x: Any) -> list:
        return [fn(x) for fn in fns]

    def model(x: Any) -> list:
        return to_real(own_outputs(x), trees.dtype(x))

    (outputs, pull), push = pull_back(model, x, mode), push_forward(model, x, mode)
    weigh: Linear = lambda u: u  # noqa: E731
    if output_loss is not None:
        like = jax.eval_shape(own_outputs, x)
        weigh = hessian(lambda y: output_loss(from_real(y, like)), outputs).product

    def product(v: Any) -> Any:
        return pull(weigh(push(v)))

    def matrix(units: jax.Array | None = None) -> jax.Array:
        if not any(isinstance(fn, PerExample) for fn in fns):
            return matrix_of(product, x, units)
        unravel = ravel(outputs)[1]
        columns = jnp.concatenate(
            [_in_leaf_order(jacobian(fn, x, mode)[1], fn, y) for fn, y in zip(fns, outputs)]
        ).T
        columns = columns if units is None else columns * units[:, None]
        weighed = map_in_chunks(lambda column: ravel(weigh(unravel(column)))[0], columns)
        return _symmetric(trees.matmul(weighed, columns.T))

    return Curvature(product, matrix)


def _in_leaf_order(rows: jax.Array, fn: Callable, outputs: Any) -> jax.Array:
    """Reorder the Jacobian's rows from example by example to leaf by leaf."""
    leaves = jax.tree.leaves(outputs)
    if not isinstance(fn, PerExample) or len(leaves) == 1:
        return rows
    examples, width = len(leaves[0]), rows.shape[1]
    blocks = jax.lax.split(
        rows.reshape(examples, -1, width), [y.size // examples for y in leaves], 1
    )
    return jnp.concatenate([block.reshape(-1, width) for block in blocks])


def gauss_newton_or_hessian(objective: Structure, x: Any) -> Curvature:
    """The Gauss-Newton matrix of an objective that shows its model, and else the Hessian."""
    return (gauss_newton if objective.model_fns else hessian)(objective, x)
