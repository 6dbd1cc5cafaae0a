"""SciPy's robust losses, as a softening of the residuals after which they are plain squares."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxopt_book.core.coordinates import to_real
from jaxopt_book.objectives.arguments import Data
from jaxopt_book.objectives.per_example import PerExample


def _over_z(rho: Callable, series: tuple[float, ...]) -> Callable[[jax.Array], jax.Array]:
    """rho(z) / z. Near zero, where the quotient's derivatives cancel, from its series."""

    def ratio(z: jax.Array) -> jax.Array:
        is_small = z < jnp.finfo(z.dtype).eps ** (1 / len(series))
        small, large = jnp.where(is_small, z, 0), jnp.where(is_small, 1, z)
        by_series = sum(factor * small**power for power, factor in enumerate(series))
        return jnp.where(is_small, by_series, rho(large) / large)

    return ratio


def _huber(z: jax.Array) -> jax.Array:
    beyond = jnp.where(z > 1, z, 1)
    return (2 * jnp.sqrt(beyond) - 1) / beyond


# For each loss rho of a squared residual z, rho(z) / z.
LOSSES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "linear": jnp.ones_like,
    "soft_l1": lambda z: 2 / (jnp.sqrt(1 + z) + 1),
    "huber": _huber,
    "cauchy": _over_z(jnp.log1p, (1, -1 / 2, 1 / 3, -1 / 4, 1 / 5)),
    "arctan": _over_z(jnp.arctan, (1, 0, -1 / 3, 0, 1 / 5)),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Softening:
    """r -> the number of the same sign whose square is scale² rho((r / scale)²)."""

    loss: str
    scale: Any

    def __call__(self, residuals: Any) -> Any:
        def soften(r: jax.Array) -> jax.Array:
            return r * jnp.sqrt(LOSSES[self.loss]((r / jnp.asarray(self.scale, r.dtype)) ** 2))

        return jax.tree.map(soften, to_real(residuals))

    def after(self, fn: Callable, has_aux: bool) -> Callable:
        """The residual function whose plain squares are this loss of `fn`'s."""
        if isinstance(fn, PerExample):
            return PerExample(lambda params, point: self(fn.fn(params, point)), fn.points)
        return _Softened(fn, self, has_aux)


@dataclasses.dataclass(frozen=True, eq=False)
class _Softened:
    fn: Callable
    softening: Softening
    has_aux: bool

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        result = Data(args, kwargs).call(self.fn, params)
        return (self.softening(result[0]), result[1]) if self.has_aux else self.softening(result)

    @property
    def data_readers(self) -> Sequence[Callable]:
        return (self.fn,)
