"""One step of `minimize`: update the parameters, and evaluate where that leads."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.briefing import Briefing
from jaxopt_book.compose.chains import applied, update_with_objective
from jaxopt_book.compose.eval_params import HiddenThetaError, eval_params
from jaxopt_book.compose.incoming import Incoming
from jaxopt_book.compose.methods import relay_of
from jaxopt_book.compose.states import evaluations_between, last_evaluation
from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import to_real
from jaxopt_book.core.dtypes import cast_like
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.objectives.feasible import Face, FeasibleSet
from jaxopt_book.objectives.objective import Structure, loss_alone
from jaxopt_book.parts.derivatives.modes import value_and_grad
from jaxopt_book.parts.method import MethodState


class Point(NamedTuple):
    """A point to test and report. `grad_norm` is the largest magnitude in its gradient.

    The value includes any L1 penalty, and the gradient leaves out parameters that are not free.
    """

    params: optax.Params
    value: jax.Array
    grad_norm: jax.Array

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.value) & jnp.isfinite(self.grad_norm)


class Training(NamedTuple):
    """What the next update needs.

    `params` is None unless it differs from the reported point. `model` is what a `Relay` hands on.
    """

    params: optax.Params | None
    state: optax.OptState
    value: jax.Array
    grad: optax.Updates
    model: Any = None


def _theta(params: Any, state: optax.OptState) -> Any:
    try:
        return eval_params(params, state)
    except HiddenThetaError:  # The look-ahead point reaches the same minimum.
        return params


@dataclasses.dataclass
class Descent:
    """An optimizer on an objective, for parameters like those of `unknowns`."""

    objective: Structure
    optimizer: optax.GradientTransformation
    unknowns: Unknowns
    feasible: FeasibleSet | None

    def first(self, params: Any, state: optax.OptState) -> tuple[Training, Point, jax.Array]:
        """The start, and the evaluations that it took."""
        start, point, evaluations = self._arrive(params, state, self._evaluate(params), 1)
        if relay := relay_of(self.optimizer):
            start = start._replace(model=relay.first(self._incoming(params, start)))
        return start, point, jnp.int32(evaluations)

    def next(self, last: Training, point: Point) -> tuple[Training, Point, jax.Array]:
        """One step on, and the evaluations that it took."""
        params = point.params if last.params is None else last.params
        incoming, model = self._incoming(params, last), None
        if relay := relay_of(self.optimizer):
            updates, state, model = relay.step(incoming, last.state)
        else:
            known = {"value": incoming.value, "grad": incoming.updates}
            updates, state = update_with_objective(
                self.optimizer, incoming.briefing, incoming.updates, last.state, **known
            )
        params = applied(incoming.briefing, updates, state)
        evaluations = evaluations_between(last.state, state)
        searched = last_evaluation(state)
        # Within bounds, optax's searches see a projected loss, and not the objective's own.
        if searched is None or (self.feasible and not isinstance(searched, MethodState)):
            return self._arrive(params, state, self._evaluate(params), evaluations + 1)
        found = cast_like((searched.value, optax.tree.conj(searched.grad)), (last.value, last.grad))
        training, point, evaluations = self._arrive(params, state, found, evaluations)
        return training._replace(model=model), point, evaluations

    def face_at(self, point: Point, training: Training) -> Face | None:
        if self.feasible is None:
            return None
        grad = training.grad if training.params is None else self._evaluate(point.params)[1]
        return self.feasible.face(point.params, grad)

    def _within_bounds(self, params: Any, value: Any, grad: Any) -> tuple[Face | None, Any, Any]:
        if self.feasible is None:
            return None, value, grad
        face = self.feasible.face(params, grad)
        return face, face.penalized(value, params), face.residual

    def _incoming(self, params: Any, last: Training) -> Incoming:
        face, value, grad = self._within_bounds(params, last.value, last.grad)
        briefing = Briefing(self.objective, params, self.unknowns.frozen, None, True, face)
        return Incoming(briefing, grad, params, value, None, "gradient", last.model)

    @functools.cached_property
    def _value_and_grad(self) -> Callable:
        loss = loss_alone(self.objective)
        return value_and_grad(loss, self.unknowns.params, loss.mode)

    def _evaluate(self, params: Any) -> tuple[jax.Array, Any]:
        value, grad = self._value_and_grad(params)
        return cast_like(value, value), optax.tree.conj(grad)

    def _arrive(
        self, params: Any, state: Any, found: tuple[jax.Array, Any], evaluations: Any
    ) -> tuple[Training, Point, jax.Array]:
        value, grad = found
        if (theta := _theta(params, state)) is params:
            return Training(None, state, value, grad), self._point(theta, value, grad), evaluations
        theta = theta if self.feasible is None else self.feasible.beside(params, theta)
        point = self._point(theta, *self._evaluate(theta))
        return Training(params, state, value, grad), point, evaluations + 1

    def _point(self, params: Any, value: jax.Array, grad: Any) -> Point:
        """The gradient norm is infinite unless the gradient and the point are finite."""
        _, value, grad = self._within_bounds(params, value, grad)
        slopes = trees.merged(to_real([jnp.abs(g) for g in self.unknowns.leaves_of(grad)]))
        is_finite = trees.all_finite((slopes, self.unknowns.of(params)))
        return Point(params, value, jnp.where(is_finite, trees.largest(slopes), jnp.inf))
