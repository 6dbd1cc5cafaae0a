"""Whether a point is the answer within bounds: the verdict on its free parameters.

A gradient's sign can be the rounding of a neighbour that is strongly coupled to it. So the
gradient on each bound is also taken after the Newton step, where that rounding cancels. If it then
points inward, the point is judged again with that parameter set free.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.drivers.verdict import Case, Verdict, judge, no_verdict
from jaxopt_book.objectives.feasible import Face, OnFace, anywhere
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.curvature import hessian


def judge_within_bounds(loss: Structure, face: Face, case: Case) -> tuple[Verdict, jax.Array]:
    """The verdict, and whether it stands."""
    unknowns, point = case.unknowns, case.unknowns.params
    x = unknowns.of(point)

    def judged(carry: tuple) -> tuple:
        _, stood, free, _, count = carry
        start = jax.tree.map(jnp.where, free, case.start, point)
        verdict, stands, step = judge(
            OnFace(loss, face._replace(free=free)), case._replace(start=start), unknowns.of(free)
        )
        bent = hessian(loss.of(lambda x: face.inside(unknowns.whole(x))), x).product(step)
        after: Any = trees.add(unknowns.of(face.grad), bent)
        zeros = jax.tree.map(jnp.zeros_like, point)
        inward = face.pushes_inward(point, Unknowns(zeros, unknowns.frozen).whole(after))
        goes_on = anywhere(inward) & verdict.passes & (count == 0)
        return (
            verdict,
            stood & stands,
            jax.tree.map(jnp.logical_or, free, inward),
            goes_on,
            count + 1,
        )

    yes = jnp.bool_(True)
    first = no_verdict(trees.dtype(x)), yes, face.free, yes, jnp.int32(0)
    verdict, stands, *_ = jax.lax.while_loop(lambda carry: carry[3], judged, first)
    return verdict, stands
