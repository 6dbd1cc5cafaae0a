"""Limited-memory BFGS (section 8.6.3)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.identity import known_by_settings
from jaxopt_book.compose.searches import as_link, with_line_search
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_count, check_static
from jaxopt_book.core.trees import matmul
from jaxopt_book.parts.direction import Direction, SecantPair, or_first_step_size
from jaxopt_book.parts.steps.problem import Problem


class LBFGSMemory(NamedTuple):
    """The latest secant pairs, in a ring. A slot whose column of `r_inverse` is 0 is unused."""

    s: Any
    y: Any
    sy: jax.Array
    r_inverse: jax.Array  # R[i, j] = s_i·y_j where pair i is no newer than pair j, and else 0.
    gamma: jax.Array
    slot: jax.Array


# These are sums of products, since XLA's matrix-vector product on a CPU is up to ten times slower.
def _dots(history: Any, v: Any) -> jax.Array:
    """The inner product of v with each vector of the history."""
    parts = jax.tree.map(lambda rows, v: jnp.sum(rows * v[None], range(1, rows.ndim)), history, v)
    return functools.reduce(jnp.add, jax.tree.leaves(parts))


def _combination(weights: jax.Array, history: Any) -> Any:
    """The weighted sum of the vectors of the history."""
    return jax.tree.map(
        lambda rows: jnp.sum(jnp.expand_dims(weights, range(1, rows.ndim)) * rows, 0), history
    )


def _direction(memory_size: int, self_scaling: bool) -> Direction:
    check_static(memory_size=memory_size)
    check_count(memory_size=memory_size)
    m = int(memory_size)

    def init(x: Any) -> LBFGSMemory:
        s, y = (
            jax.tree.map(lambda x: jnp.zeros_like(jnp.broadcast_to(x, (m, *x.shape))), x)
            for _ in range(2)
        )
        zero = trees.zero_like(x)
        return LBFGSMemory(
            s,
            y,
            jnp.zeros(m, zero.dtype),
            jnp.zeros((m, m), zero.dtype),
            zero,
            jnp.zeros([], jnp.int32),
        )

    def propose(problem: Problem, memory: LBFGSMemory) -> tuple[Any, LBFGSMemory, int]:
        # The two-loop recursion, with each loop written as one triangular solve.
        g, gamma = problem.rhs, or_first_step_size(problem, memory.gamma)
        alpha = matmul(memory.r_inverse, _dots(memory.s, g))
        r = trees.scale(gamma, trees.sub(_combination(alpha, memory.y), g))
        beta = matmul(memory.sy * alpha + _dots(memory.y, r), memory.r_inverse)
        return trees.sub(r, _combination(beta, memory.s)), memory, 0

    def observe(memory: LBFGSMemory, pair: SecantPair) -> LBFGSMemory:
        usable, is_slot = pair.is_usable, jnp.arange(m) == memory.slot

        def store(rows: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_index_in_dim(
                rows, jnp.where(usable, new, 0), memory.slot, 0
            )

        s, y = jax.tree.map(store, (memory.s, memory.y), (pair.s, pair.y))
        sy = jnp.where(is_slot, jnp.where(usable, pair.sy, 0), memory.sy)
        # Dropping the oldest pair drops its row and column from the inverse of R too.
        kept = jnp.where(is_slot[:, None] | is_slot[None], 0, memory.r_inverse)
        column = jnp.where(is_slot, 1, -matmul(kept, _dots(s, pair.y))) / pair.sy
        r_inverse = jnp.where(usable, jnp.where(is_slot[None], column[:, None], kept), 0)
        gamma = trees.norm(pair.s) / jnp.sqrt(pair.yy) if self_scaling else pair.sy / pair.yy
        gamma = jnp.where(usable, gamma, 0)
        return LBFGSMemory(s, y, sy, r_inverse, gamma, (memory.slot + 1) % m)

    return Direction(init, propose, observe)


@known_by_settings
def scale_by_lbfgs(
    memory_size: int = 10, self_scaling: bool = True
) -> optax.GradientTransformationExtraArgs:
    """The direction of `lbfgs`, before the minus sign and a line search."""
    return as_link(_direction(memory_size, self_scaling))


@known_by_settings
def lbfgs(
    memory_size: int = 10, self_scaling: bool = True
) -> optax.GradientTransformationExtraArgs:
    """BFGS from the latest few secant pairs, in memory linear in the parameters.

        step = -M g times a Wolfe step size

    M is what the BFGS update builds from those pairs, starting at a multiple of the identity.

    Args:
        memory_size: How many pairs to keep. Each takes two copies of the parameters.
        self_scaling: Take |s| / |y| as that multiple. False is the textbook's s·y / y·y, which
            is never larger, and stalls more often on badly scaled parameters.

    Examples:
        >>> print(f"{jb.minimize(jnp.cos, 0.5, jb.lbfgs()).value:.4f}")
        -1.0000
    """
    return with_line_search(_direction(memory_size, self_scaling))
