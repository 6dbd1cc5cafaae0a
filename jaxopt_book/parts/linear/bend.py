"""The bend that lets a least-squares step follow a curved valley (geodesic acceleration)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core.trees import norm, when, where
from jaxopt_book.parts.linear.exact_step import Damped
from jaxopt_book.parts.steps.gain_ratio import Proposal

# Transtrum and Sethna's bound of 0.75 on twice the acceleration, of which a bend is half.
_SHARPEST_BEND = 0.75 / 4


class Bend(NamedTuple):
    """`missed(step)` is the change in the residuals that the linear model misses."""

    is_wanted: jax.Array
    missed: Callable[[jax.Array], jax.Array]


def proposal_of(
    found: Damped, predicted: jax.Array, step_for: Callable[[jax.Array], jax.Array], bend: Bend
) -> Proposal:
    """The step, plus, if a bend is wanted, the one that `step_for` gives for what it misses.

    A step that needs a sharp bend is refused, by predicting no gain: even if it lowers the loss,
    it tends to strand a parameter on a plateau.
    """
    step = found.step

    def bent() -> tuple[jax.Array, jax.Array]:
        correction = step_for(bend.missed(step))
        is_gentle = norm(correction) <= _SHARPEST_BEND * norm(step)
        return where(is_gentle, (step + correction, predicted), (step, jnp.inf))

    taken, promised = when(bend.is_wanted, bent, (step, predicted))
    return Proposal(taken, promised, norm(step), found.damping, found.iterations)
