"""Jacobians as matrices, by the cheapest way that a function allows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import to_real
from jaxopt_book.core.jaxprs import calls
from jaxopt_book.core.sharding import gathered, is_explicit, ravel
from jaxopt_book.objectives.objective import Mode, Structure
from jaxopt_book.objectives.per_example import PerExample
from jaxopt_book.parts.derivatives.by_example import Block, ExampleMap, blocks_of
from jaxopt_book.parts.derivatives.chunks import images_of_basis, map_in_chunks
from jaxopt_book.parts.derivatives.modes import has_forward_mode, has_reverse_mode

# So few columns of so few rows are computed faster whole than example by example.
_FEW_COLUMNS, _FEW_ROWS = 4, 512


def flat_outputs(fn: Callable, x: Any) -> jax.Array:
    """The outputs of `fn` as one real vector. Those of a `PerExample` come example by example."""
    if isinstance(fn, PerExample):
        rows = jax.vmap(lambda point: flat_outputs(lambda x: fn.fn(x, point), x))(fn.points)
        return gathered(rows).ravel()
    return ravel(to_real(fn(x), trees.dtype(x)))[0]


def residual_vector(objective: Structure, x: Any) -> jax.Array:
    """All of an objective's residuals, in the order of the rows of `residual_jacobian`."""
    return jnp.concatenate([flat_outputs(fn, x) for fn in objective.residual_fns])


def residual_count(objective: Structure, x: Any) -> int:
    return jax.eval_shape(lambda x: residual_vector(objective, x), x).size


def residual_jacobian(objective: Structure, x: Any) -> tuple[jax.Array, jax.Array]:
    """All of an objective's residuals, and their Jacobian."""
    residuals, blocks = zip(*(jacobian(fn, x, objective.mode) for fn in objective.residual_fns))
    return jnp.concatenate(residuals), jnp.concatenate(blocks)


def jacobian(fn: Callable, x: Any, mode: Mode = "auto") -> tuple[jax.Array, jax.Array]:
    """The outputs of `fn` as one real vector, and their Jacobian, with a row an output.

    A `PerExample` is differentiated one example at a time, and its outputs come by example.
    """
    if isinstance(fn, PerExample):
        y, rows = map_in_chunks(
            lambda point: jacobian(lambda x: fn.fn(x, point), x, mode), fn.points
        )
        return y.ravel(), rows.reshape(y.size, trees.size(x))

    def outputs(x: Any) -> list[jax.Array]:
        return jax.tree.leaves(to_real(fn(x), trees.dtype(x)))

    if not has_forward_mode(outputs, x, mode):
        ys, pull = jax.vjp(outputs, x)
        return ravel(ys)[0], images_of_basis(pull, ys)
    ys, push = jax.linearize(outputs, x)
    y = ravel(ys)[0]

    def by_passes(linear: Callable, like: Any) -> jax.Array:
        if trees.size(like) < trees.size(x) and has_reverse_mode(outputs, x, mode):
            return images_of_basis(jax.linear_transpose(linear, x), like)
        return images_of_basis(linear, x).T

    def of_block(block: Block) -> jax.Array:
        if _saves_work(block, x):
            return _by_example(block.examples, x)  # type: ignore[arg-type]
        like = ys[block.output].ravel()[block.entries]
        return by_passes(lambda v: push(v)[block.output].ravel()[block.entries], like)

    def by_rows() -> jax.Array:
        blocks = [] if is_explicit((x, ys)) else list(blocks_of(push, x))
        if any(_saves_work(block, x) for block in blocks):
            return jnp.concatenate(list(map(of_block, blocks)))
        return by_passes(push, ys)

    is_tiny = trees.size(x) <= min(y.size, _FEW_COLUMNS) and y.size <= _FEW_ROWS
    if is_tiny and not calls(push, x, "reduce", "dot"):
        return y, _apart(lambda: images_of_basis(push, x), y, (trees.size(x), y.size)).T
    return y, _apart(by_rows, y, (y.size, trees.size(x)))


def _apart(matrix: Callable[[], jax.Array], y: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """In a branch that is always taken, or XLA computes sines anew for each column."""
    always = trees.in_any_lane(~jnp.any((y[:1] > 0) & (y[:1] < 0)))
    return jax.lax.cond(always, matrix, lambda: jnp.zeros(shape, y.dtype))


def column_units(j: jax.Array) -> jax.Array:
    """A unit for each parameter in which its column's squares neither overflow nor underflow."""
    return 1 / trees.power_of_two(jnp.abs(j).sum(0))


def _saves_work(block: Block, x: Any) -> bool:
    """Whether going one example at a time beats a pass over all for each row or column."""
    rows = block.entries.stop - block.entries.start
    return block.examples is not None and rows / block.examples.saving <= min(rows, trees.size(x))


def _by_example(examples: ExampleMap, x: Any) -> jax.Array:
    def rows(point: Any) -> jax.Array:
        output, pull = jax.vjp(lambda v: examples.fn(v, point), x)
        return images_of_basis(pull, output)

    return map_in_chunks(rows, examples.points).reshape(-1, trees.size(x))
