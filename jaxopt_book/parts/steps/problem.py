"""What one step of a method sees of the objective."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core import trees
from jaxopt_book.objectives.feasible import Face, only
from jaxopt_book.objectives.objective import Structure


class Trial(NamedTuple):
    """A step, with the loss and gradient at its end, and any local model that came with them."""

    step: Any
    value: jax.Array
    grad: Any
    model: Any = None


@dataclasses.dataclass(frozen=True)
class Problem:
    """One step's view of the objective, in real coordinates of one dtype.

    Attributes:
        objective: x -> loss, with this step's data. It keeps its structure.
        evaluate: x -> loss and gradient, in whichever mode of differentiation works.
        x: The current point.
        value: The loss at x.
        grad: Its gradient, by which steps are judged.
        rhs: The gradient as earlier links left it: the right-hand side of the step's equations.
        eps: The rounding unit of the loss.
        rounded: Rounds a point to what the parameters' own dtypes can hold.
        model: What the last step learned at x beyond the gradient, if it has been handed on.
        look: x -> loss, gradient and such a model. If set, trials use it in place of `evaluate`.
        face: The bounds, if there are any. Then trials end inside them, `rhs` is zero where a
            parameter is not free, and all but `objective` include any L1 penalty.
    """

    objective: Structure
    evaluate: Callable[[Any], tuple[jax.Array, Any]]
    x: Any
    value: jax.Array
    grad: Any
    rhs: Any
    eps: float
    rounded: Callable[[Any], Any]
    model: Any = None
    look: Callable[[Any], tuple[jax.Array, Any, Any]] | None = None
    face: Face | None = None

    @property
    def rhs_of_all(self) -> Any:
        """`rhs`, with the gradient filled in where a parameter is not free."""
        if self.face is None:
            return self.rhs
        return jax.tree.map(jnp.where, self.face.free, self.rhs, self.grad)

    def on(self, free: Any) -> "Problem":
        """The equations of a step that moves only these parameters. None is all of them."""
        if free is None:
            return self
        objective = self.objective.of(lambda x: jax.tree.map(jnp.where, free, x, self.x))
        rhs = only(free, self.rhs_of_all)
        return dataclasses.replace(self, objective=objective, rhs=rhs, face=None)

    def change_in_gradient(self, step: Any, other_grad: Any) -> Any:
        """The y of a secant pair. Within bounds it is that of the parameters that moved."""
        y = trees.sub(other_grad, self.grad)
        if self.face is None:
            return y
        ends = self.x, self.face.lower, self.face.upper
        rests = jax.tree.map(lambda s, x, a, b: (s == 0) & ((x <= a) | (x >= b)), step, *ends)
        return only(jax.tree.map(jnp.logical_not, rests), y)

    @property
    def is_finite(self) -> jax.Array:
        return trees.all_finite((self.value, self.grad))

    def stay(self) -> Trial:
        return Trial(optax.tree.zeros_like(self.x), self.value, self.grad, self.model)

    def try_step(self, step: Any) -> Trial:
        if self.face is not None:
            point = self.rounded(self.face.landing(self.x, step))
            value, grad, *model = (self.look or self.evaluate)(point)
            value, grad = value.astype(self.value.dtype), self.face.tamed(point, grad)
            return Trial(trees.sub(point, self.x), value, grad, *model)
        # Round first, so that `apply_updates` lands on exactly the point that was evaluated.
        step = self.rounded(trees.sub(self.rounded(trees.add(self.x, step)), self.x))
        value, *derivatives = (self.look or self.evaluate)(trees.add(self.x, step))
        return Trial(step, value.astype(self.value.dtype), *derivatives)

    def change(self, trial: Trial, by_slopes: jax.Array) -> jax.Array:
        """The change in loss, taken from the slopes where the difference drowns in rounding.

        This is the idea of Hager and Zhang's approximate Wolfe test. Cancellation inside a loss
        can exceed a few units of rounding; more is allowed on a step too short to hide a hill.
        """
        difference = trial.value - self.value
        drowns, may_drown = (
            jnp.abs(difference) <= noise * jnp.abs(self.value)
            for noise in (4 * self.eps, self.eps ** (2 / 3))
        )

        def is_short() -> jax.Array:
            return trees.largest(trial.step) <= self.eps**0.25 * trees.largest(self.x)

        drowns = trees.when_reading(self.x, may_drown & ~drowns, is_short, drowns)
        return jnp.where(drowns, by_slopes, difference)


@jax.custom_jvp
def not_differentiable(trial: Trial) -> Trial:
    """Marks the outcome of a search, whose decisions have no useful derivative."""
    return trial


@not_differentiable.defjvp
def _(*_: Any) -> Any:
    raise TypeError(
        "Cannot differentiate through a line search or trust-region step. Differentiate the "
        "solution of minimize instead, use a first-order optimizer, or apply "
        "jax.lax.stop_gradient to the step's inputs."
    )
