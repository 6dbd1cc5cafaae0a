"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of Shampoo's preconditioner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.identity import known_by_settings, reads_shapes
from jaxopt_book.compose.links import gradient_link
from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import to_real
from jaxopt_book.first_order.eigenbasis_rules import (
    MAX_DIM,
    Averaging,
    EigenbasisRule,
    with_rate_and_decay,
)
from jaxopt_book.parts.kronecker.factors import Factors
from jaxopt_book.parts.kronecker.layout import Layout
from jaxopt_book.parts.kronecker.stacks import Memory


class SoapState(NamedTuple):
    """Adam's moments, for a matrix in its eigenbases, and the factors of equal matrices."""

    step: jax.Array
    first_moment: optax.Updates
    second_moment: optax.Updates
    factors: dict[str, tuple[Factors, Factors]]


def _variances(
    averaging: Averaging, _: Layout, grad: jax.Array, memory: Memory
) -> tuple[jax.Array, Memory]:
    variances = trees.moving_average(memory.variances, grad * grad, averaging.b2)
    left, right = memory.factors
    weight = jnp.asarray(1 - averaging.b2, grad.dtype)
    factors = left.averaged(grad, grad.T, weight), right.averaged(grad.T, grad, weight)
    return averaging.unbiased(variances), Memory(memory.mean, variances, factors)


def scale_by_soap(
    b1: ArrayLike = 0.8,
    b2: ArrayLike = 0.95,
    eps: ArrayLike = 1e-8,
    refresh_every: ArrayLike = 10,
    max_dim: int = MAX_DIM,
    *,
    axes: Any = None,
    nesterov: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """The direction of `soap`, before the learning rate and its minus sign."""
    rule = EigenbasisRule(_variances, b1, b2, eps, refresh_every, max_dim, axes, nesterov)

    def init(params: optax.Params) -> SoapState:
        x = jax.tree.map(to_real, params)
        s, r = optax.tree.zeros_like(x), optax.tree.zeros_like(x)
        return SoapState(jnp.zeros([], jnp.int32), s, r, rule.fresh_factors(params))

    def update(grads: optax.Updates, state: SoapState) -> tuple[optax.Updates, SoapState]:
        t = optax.safe_increment(state.step)
        s, structure = jax.tree.flatten(state.first_moment)
        r = jax.tree.leaves(state.second_moment)
        directions, s, r, factors = rule.update(t, grads, s, r, state.factors)
        return directions, SoapState(
            t, jax.tree.unflatten(structure, s), jax.tree.unflatten(structure, r), factors
        )

    return gradient_link(init, update)


@known_by_settings
@reads_shapes
def soap(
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
    """SOAP (Vyas et al. 2024). For a weight matrix with gradient G:

        step = -lr P adam(Pᵀ G Q) Qᵀ
        L = b2 L + (1 - b2) G Gᵀ, with eigenvectors P
        R = b2 R + (1 - b2) Gᵀ G, with eigenvectors Q

    Dense, convolution, attention, embedding and stacked layers are told apart by their shapes;
    `matrix_summary` shows how. Vectors and scalars get Adam.

    The authors' code skips the first step to find P and Q; here they start as the identity. It
    carries Adam's second moment into a new basis by permuting it; here the variances mix by the
    squared cosines between the old and the new directions. Its momentum is not Nesterov's.

    Args:
        learning_rate: lr. A number or a schedule.
        b1: Decay of Adam's first moment.
        b2: Decay of its second moment, and of L and R.
        eps: Adam's constant.
        refresh_every: Steps between updates of a matrix's P and Q. Matrices take turns.
        max_dim: A longer side is cut into blocks, which bounds time and memory on wide layers.
        weight_decay: If given, each step also subtracts lr times this times the parameters.
        mask: Which leaves decay: a tree of booleans, or a function from the parameters to one.
        keep_norms: Which matrices are scaled back to their first norm after each step: True for
            all, or a tree or function as for `mask`. It takes the place of weight decay.
        axes: Overrides how leaves are read as matrices: a tree of `MatrixAxes`, optax's
            `MuonDimensionNumbers`, or None for Adam, or a function from the parameters to one.
            Leaves that it omits or marks "auto" are read as usual.
        nesterov: Whether the step counts the newest gradient into the first moment once more.

    Examples:
        >>> tx, w = jb.soap(0.1), jnp.ones((2, 3))
        >>> print(f"{tx.update(w, tx.init(w))[0].mean():.3f}")
        -0.100
    """
    link = scale_by_soap(b1, b2, eps, refresh_every, max_dim, axes=axes, nesterov=nesterov)
    return with_rate_and_decay(link, learning_rate, weight_decay, mask, keep_norms, axes)
