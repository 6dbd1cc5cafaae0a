"""A rule that steps on a `Problem`, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.ad_checkpoint import checkpoint_name

from jaxopt_book.compose.briefing import GRADIENT_ARRIVES, Briefing
from jaxopt_book.compose.identity import identity_of
from jaxopt_book.compose.ignored_steps import IgnoredStepCheck
from jaxopt_book.compose.incoming import Incoming
from jaxopt_book.compose.landing import MemoryWithStep
from jaxopt_book.compose.masks import cut_holes, has_holes
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_inexact
from jaxopt_book.core.compilation import Static, call_compiled
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.dtypes import cast_like, widen
from jaxopt_book.core.jaxprs import key_of
from jaxopt_book.core.status import StepStatus
from jaxopt_book.core.tracing import has_tracers
from jaxopt_book.objectives.arguments import Data, named_by
from jaxopt_book.objectives.objective import as_objective, scalar_of
from jaxopt_book.parts.method import MethodState
from jaxopt_book.parts.steps.problem import Problem, Trial

_NEEDS_OBJECTIVE = (
    "This optimizer needs params and the objective: call update(grads, state, params, value=loss, "
    "grad=grads, value_fn=loss_fn), or fix it once with bind(optimizer, loss_fn). If you did, a "
    "wrapper dropped the keywords: optax.lookahead does, and so does optax.MultiSteps inside a "
    "chain."
)


class Relay(NamedTuple):
    """How `minimize` lets a method hand its local model, such as a Jacobian, to its next step.

    That is no optax state, because the objective of a later `update` may be another batch's.

    Attributes:
        first: The model at the incoming point, or None if this objective has none.
        step: (incoming with a model, state) -> updates, state, and the model at the new point.
    """

    first: Callable[[Incoming], Any]
    step: Callable[[Incoming, MethodState], tuple[optax.Updates, MethodState, Any]]


def relay_of(optimizer: optax.GradientTransformation) -> Relay | None:
    return getattr(optimizer.update, "relay", None) if identity_of(optimizer) else None


def method(
    advance: Callable[[Problem, MethodState], tuple[Trial, MethodState]],
    init_memory: Callable[[Any], Any] = lambda x: (),
    takes_gradient: bool = True,
    model_at: Callable[[Problem], Any] | None = None,
) -> optax.GradientTransformationExtraArgs:
    """An optax transformation from a rule that takes one step on a `Problem`.

    `takes_gradient` is False for a link whose incoming update is a step and not a gradient.
    `model_at(problem)` gives the first `Problem.model` of a rule that hands one on.
    """

    def init(params: optax.Params) -> MethodState:
        x = to_real(params)
        return MethodState(
            status=jnp.int32(StepStatus.RUNNING),
            step_size=trees.zero_like(x),
            damping=trees.zero_like(x),
            inner_iterations=jnp.zeros([], jnp.int32),
            evaluations=jnp.zeros([], jnp.int32),
            products=jnp.zeros([], jnp.int32),
            # Infinity tells optax.value_and_grad_from_state to compute it.
            value=trees.zero_like(x) + jnp.inf,
            grad=optax.tree.zeros_like(widen(params)),
            memory=init_memory(x),
        )

    def step(incoming: Incoming, state: MethodState) -> tuple[optax.Updates, MethodState, Any]:
        reading = incoming.read()
        trial, new = advance(reading.problem, state)
        trial = reading.as_reported(trial)
        grad = optax.tree.conj(from_real(trial.grad, state.grad))
        new = new._replace(value=trial.value, grad=grad)
        return from_real(trial.step, incoming.updates), cast_like(new, state), trial.model

    def update(incoming: Incoming, state: MethodState) -> tuple[optax.Updates, MethodState]:
        if not isinstance(state.memory, MemoryWithStep):
            return step(incoming, state)[:2]
        updates, new, _ = step(incoming, state._replace(memory=state.memory.memory))
        recorded = MemoryWithStep(new.memory, cast_like(updates, state.grad))
        return updates, new._replace(memory=recorded)

    optimizer = with_objective(init, update, takes_gradient)
    if model_at is not None:

        def first(incoming: Incoming) -> Any:
            return model_at(incoming.read().problem)

        vars(optimizer.update).update(relay=Relay(first, step))
    return optimizer


def with_objective(
    init: Callable, step: Callable[[Incoming, Any], tuple], takes_gradient: bool = True
) -> optax.GradientTransformationExtraArgs:
    """A transformation from `init(params)` and `step(incoming, state)`."""
    check_ignored_steps = IgnoredStepCheck()

    def checked_init(params: optax.Params) -> optax.OptState:
        check_inexact(params)
        return init(params)

    def update(
        updates: Any, state: Any, params: Any = None, *, value_fn: Any = None, **extra: Any
    ) -> tuple[optax.Updates, optax.OptState]:
        if trees.size(updates) == 0:
            return updates, state
        if params is None or value_fn is None:
            raise ValueError(_NEEDS_OBJECTIVE)
        key = identity.key if (identity := getattr(update, "identity", None)) else None
        rehearsal = value_fn.rehearsal if isinstance(value_fn, Briefing) else None
        if rehearsal == "flow":
            return _marked(updates, GRADIENT_ARRIVES) if takes_gradient else updates, state
        if rehearsal == "identity" and key is not None:
            return _marked(updates, key), state
        incoming = _incoming(updates, params, value_fn, extra, takes_gradient)
        if incoming.briefing.is_in_loop:
            return step(incoming, state)
        if key is None and not has_tracers((incoming, state)):
            key = key_of(step, incoming, state)
        if key is None:
            return step(incoming, state)
        updates, new_state = call_compiled(_step, Static(step, key), incoming, state)
        if not (isinstance(value_fn, Briefing) or has_tracers((params, updates, new_state))):
            check_ignored_steps(params, updates, state, new_state)
        return updates, new_state

    return optax.GradientTransformationExtraArgs(checked_init, update)


def _step(step: Static, incoming: Incoming, state: Any) -> tuple[optax.Updates, Any]:
    return step.value(incoming, state)


def _marked(updates: optax.Updates, name: str) -> optax.Updates:
    return jax.tree.map(lambda leaf: checkpoint_name(leaf, name), updates)


def _incoming(
    updates: Any, params: Any, value_fn: Callable, extra: dict[str, Any], takes_gradient: bool
) -> Incoming:
    value, grad = extra.pop("value", None), extra.pop("grad", None)
    params = cast_like(params, params)  # Python numbers become arrays.
    briefing = value_fn if isinstance(value_fn, Briefing) else _briefing(value_fn, params, extra)
    grad = None if grad is None else cut_holes(grad, params)
    kind = "changed" if takes_gradient else "step"
    if takes_gradient and grad is not None:
        pairs = zip(jax.tree.leaves(updates), jax.tree.leaves(grad))
        if all(update is slope for update, slope in pairs):
            kind, grad = "gradient", None
    value = None if value is None else scalar_of(value)
    return Incoming(briefing, updates, params, value, grad, kind)


def _briefing(value_fn: Callable, params: Any, keywords: dict[str, Any]) -> Briefing:
    data = Data.of(kwargs=named_by(value_fn, keywords))
    try:
        return Briefing(as_objective(value_fn).traced(params, data), params)
    except Exception as error:
        if getattr(params, "ndim", None) == 1:
            error.add_note("If optax.flatten gave value_fn this flat vector, remove that wrapper.")
        if not has_holes(params):
            raise
        raise ValueError(
            "value_fn failed on a tree with masked leaves. Inside optax.masked or optax.partition "
            "an optimizer sees only its own leaves: wrap the whole in bind(optimizer, loss_fn)."
        ) from error
