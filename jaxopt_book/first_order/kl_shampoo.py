"""KL-Shampoo (arXiv 2509.03378): Shampoo with each side's statistic whitened by the other side."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings, reads_shapes
from jaxopt_book.compose.links import gradient_link
from jaxopt_book.compose.states import or_placeholder
from jaxopt_book.core.coordinates import to_real
from jaxopt_book.core.trees import positive_or
from jaxopt_book.first_order.eigenbasis_rules import (
    MAX_DIM,
    ROUNDING_UNITS,
    Averaging,
    EigenbasisRule,
    with_rate_and_decay,
)
from jaxopt_book.parts.kronecker.factors import Factors
from jaxopt_book.parts.kronecker.layout import Layout
from jaxopt_book.parts.kronecker.stacks import Memory


class KLShampooState(NamedTuple):
    """As SOAP's, but only leaves that hold no matrix have a second moment, under their number."""

    step: jax.Array
    first_moment: optax.Updates
    second_moment: dict[str, jax.Array]
    factors: dict[str, tuple[Factors, Factors]]


def _variances(
    averaging: Averaging, layout: Layout, grad: jax.Array, memory: Memory
) -> tuple[jax.Array, Memory]:
    left, right = memory.factors
    _, rows, columns = layout.stack_shape
    weight = averaging.unbiased(jnp.asarray(1 - averaging.b2, grad.dtype))
    squares = grad * grad

    # The eigenvalues that whiten this gradient already count it in, by its plain row and column
    # means. So they start at its scale, and a row that had no gradient before divides by no zero.
    a = (1 - weight) * left.eigenvalues + weight * squares.sum(1) / columns
    b = (1 - weight) * right.eigenvalues + weight * squares.sum(0) / positive_or(a.sum(), 1)
    b *= columns / positive_or(b.sum(), 1)
    left = left.averaged(grad / (columns * _floored(b))[None], grad.T, weight)
    right = right.averaged(grad.T, grad / (rows * _floored(a))[:, None], weight)

    # Only the product of the two scales matters, so R's is fixed, or they could drift apart.
    scale = columns / positive_or(right.eigenvalues.sum(), 1)
    right = right._replace(statistics=scale * right.statistics)
    return jnp.outer(left.eigenvalues, right.eigenvalues), memory._replace(factors=(left, right))


def _floored(eigenvalues: jax.Array) -> jax.Array:
    floor = (ROUNDING_UNITS * jnp.finfo(eigenvalues.dtype).eps) ** 2 * eigenvalues.max()
    return positive_or(eigenvalues + floor, 1)


def scale_by_kl_shampoo(
    b1: ArrayLike = 0.8,
    b2: ArrayLike = 0.95,
    eps: ArrayLike = 1e-8,
    refresh_every: ArrayLike = 10,
    max_dim: int = MAX_DIM,
    *,
    axes: Any = None,
    nesterov: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """The direction of `kl_shampoo`, before the learning rate and its minus sign."""
    rule = EigenbasisRule(_variances, b1, b2, eps, refresh_every, max_dim, axes, nesterov)

    def by_number(variances: list) -> Any:
        return or_placeholder({str(n): r for n, r in enumerate(variances) if r is not None})

    def init(params: optax.Params) -> KLShampooState:
        x = jax.tree.map(to_real, params)
        leaves = zip(jax.tree.leaves(x), rule.layouts(params))
        r = by_number([None if layout else jnp.zeros_like(leaf) for leaf, layout in leaves])
        s = optax.tree.zeros_like(x)
        return KLShampooState(jnp.zeros([], jnp.int32), s, r, rule.fresh_factors(params))

    def update(grads: optax.Updates, state: KLShampooState) -> tuple[optax.Updates, KLShampooState]:
        t = optax.safe_increment(state.step)
        s, structure = jax.tree.flatten(state.first_moment)
        stored = state.second_moment if isinstance(state.second_moment, dict) else {}
        r = [stored.get(str(number)) for number in range(len(s))]
        directions, s, r, factors = rule.update(t, grads, s, r, state.factors)
        return directions, KLShampooState(
            t, jax.tree.unflatten(structure, s), by_number(r), factors
        )

    return gradient_link(init, update)


@known_by_settings
@reads_shapes
def kl_shampoo(
    learning_rate: optax.ScalarOrSchedule = 3e-3,
    b1: ArrayLike = 0.8,
    b2: ArrayLike = 0.95,
    eps: ArrayLike = 1e-8,
    refresh_every: ArrayLike = 10,
    max_dim: int = MAX_DIM,
    weight_decay: float | jax.Array | None = None,
    *,
    mask: Any = None,
    keep_norms: Any = False,
    axes: Any = None,
    nesterov: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """KL-Shampoo (arXiv 2509.03378). For an m x n weight matrix with gradient G and momentum M:

        step = -lr P [Pᵀ M Q / sqrt(a bᵀ)] Qᵀ
        L averages G Q diag(1 / b) Qᵀ Gᵀ / n, with eigenvectors P and a = diag(Pᵀ L P)
        R averages Gᵀ P diag(1 / a) Pᵀ G / m, with eigenvectors Q and b = diag(Qᵀ R Q)

    It keeps no second moment for a matrix, so its state is smaller than `soap`'s by one copy of
    the parameters. Vectors and scalars get Adam. The arguments are those of `soap`.

    The a and b that whiten G already include the means of its squared rows and columns, and b is
    scaled to a mean of 1. So no starting scale has to be chosen, and rare tokens are safe.

    Examples:
        >>> tx, w = jb.kl_shampoo(0.1), jnp.ones((2, 3))
        >>> print(f"{tx.update(w, tx.init(w))[0].mean():.3f}")
        -0.100
    """
    link = scale_by_kl_shampoo(b1, b2, eps, refresh_every, max_dim, axes=axes, nesterov=nesterov)
    return with_rate_and_decay(link, learning_rate, weight_decay, mask, keep_norms, axes)
