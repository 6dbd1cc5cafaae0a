"""What `bind` and `minimize` send down a chain as `value_fn`, since optax passes nothing else."""

import dataclasses
from typing import Any, Literal

import jax

from jaxopt_book.compose.masks import fill_holes
from jaxopt_book.objectives.feasible import Face
from jaxopt_book.objectives.objective import Structure, loss_alone, pytree_of

# The name by which a rehearsal marks the update that reaches a method as its gradient.
GRADIENT_ARRIVES = "gradient arrives at a method"


@pytree_of("objective", "params", "face")
@dataclasses.dataclass(frozen=True, eq=False)
class Briefing:
    """The objective, and what a link cannot see for itself. Other libraries' links just call it.

    Attributes:
        objective: The traced objective of the whole tree.
        params: The whole tree, from which the holes in a masked link's tree are filled.
        frozen: For each of its leaves, whether the chain never moves it. Empty if the chain was
            not examined.
        rehearsal: Set while a chain is traced only to learn about it. In a rehearsal of the
            "flow", methods mark their update and pass it on. In one of the "identity", they mark
            it with their settings, unless those cannot be written down.
        is_in_loop: Whether this is a step of `minimize`, whose loop is compiled as a whole.
        face: The bounds and penalty at the parameters, if there are any. Links then get the loss
            with the penalty, and a gradient that is zero where a parameter is not free.
    """

    objective: Structure
    params: Any
    frozen: tuple[bool, ...] = ()
    rehearsal: Literal["flow", "identity"] | None = None
    is_in_loop: bool = False
    face: Face | None = None

    def whole(self, part: Any) -> Any:
        params = fill_holes(part, self.params)
        return params if self.face is None else self.face.inside(params)

    def __call__(self, params: Any) -> jax.Array:
        if self.face is None:
            return loss_alone(self.objective)(self.whole(params))
        params = self.face.on_face(fill_holes(params, self.params))
        return self.face.penalized(loss_alone(self.objective)(params), params)
