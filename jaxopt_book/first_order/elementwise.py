"""What the first-order rules share: schedules of momentum, and safe roots and quotients."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_decay


def momentum_schedule(momentum: optax.ScalarOrSchedule) -> optax.Schedule:
    """The momentum as a function of the step, checked if it is a constant."""
    if callable(momentum):
        return momentum
    check_decay(momentum=momentum)
    return lambda _: momentum


def real_zeros(params: optax.Params) -> optax.Updates:
    """Zeros for an accumulator of squared magnitudes, which are real even for complex leaves."""
    return jax.tree.map(lambda leaf: jnp.zeros_like(leaf, jnp.finfo(leaf.dtype).dtype), params)


_root_of_sum = trees.leafwise(lambda x, *, eps: trees.safe_sqrt(x + jnp.asarray(eps, x.dtype)))
_sum_with_root = trees.leafwise(lambda x, *, eps: trees.safe_sqrt(x) + jnp.asarray(eps, x.dtype))
_guarded_quotient = trees.leafwise(lambda x, y: x / jnp.where(y == 0, jnp.inf, y).astype(x.dtype))


def root(tree: Any, eps: ArrayLike, inside: bool = True) -> Any:
    """sqrt(x + eps), or else sqrt(x) + eps."""
    return (_root_of_sum if inside else _sum_with_root)(tree, eps=eps)


def divided(tree: Any, divisors: Any, eps: ArrayLike) -> Any:
    """x / y, read as 0 where y is 0, which a positive `eps` in y rules out."""
    is_safe = isinstance(eps, float) and eps >= jnp.finfo(jnp.float32).tiny
    return (trees.div if is_safe else _guarded_quotient)(tree, divisors)
