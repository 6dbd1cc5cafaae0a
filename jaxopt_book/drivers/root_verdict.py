"""Whether a minimum of a sum of squares is a root.

Each residual must be no larger than what the last half of the parameters' digits can change in it.
And either each is within the reach of their very last digits, or a Newton step would still remove
a good part of the loss. At a minimum that is no root, a Newton step removes nothing.
"""

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.drivers.verdict import Case, Verdict
from jaxopt_book.objectives.feasible import Face
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.jacobian import residual_vector
from jaxopt_book.parts.linear.eigenbasis import irregular

_NEIGHBOURS, _LAST_DIGITS = 6, 32
_GOOD_PART = 0.1


def is_root(loss: Structure, face: Face | None, case: Case, verdict: Verdict) -> jax.Array:
    unknowns = case.unknowns
    x, start = unknowns.of(unknowns.params), unknowns.of(case.start)
    objective = loss.of(
        unknowns.whole if face is None else lambda x: face.inside(unknowns.whole(x))
    )
    last = unknowns.spacing(jax.tree.map(lambda x: _LAST_DIGITS * abs(x), x))
    # A parameter that tends to zero has no digits of its own, only those of its start.
    half = jax.tree.map(
        lambda x, last, lost: jnp.sqrt(abs(x)) * jnp.sqrt(last / _LAST_DIGITS) + abs(lost),
        x,
        last,
        unknowns.spacing(trees.scale(_LAST_DIGITS, start)),
    )

    def change_at(number: jax.Array) -> jax.Array:
        reach = trees.where(number < _NEIGHBOURS, last, half)
        point = trees.add(x, trees.mul(reach, irregular(x, number)))
        return trees.positive_or(abs(residual_vector(objective, point) - residuals), 0)

    residuals = residual_vector(objective, x)
    changes = jax.lax.map(change_at, jnp.arange(2 * _NEIGHBOURS)).reshape(2, _NEIGHBOURS, -1)
    within_last, within_half = (abs(residuals)[None] <= changes.max(1)).all(1)
    return within_last | (within_half & (verdict.remaining >= _GOOD_PART * case.value))
