"""A whole chain, as `bind` and `minimize` see it from outside: by tracing one of its updates."""

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import optax
from jax.extend.core import Literal

from jaxopt_book.compose.briefing import GRADIENT_ARRIVES, Briefing
from jaxopt_book.compose.identity import identity_of
from jaxopt_book.compose.incoming import MIXED_GRADIENT
from jaxopt_book.compose.landing import update_onto_bounds
from jaxopt_book.compose.states import states_of
from jaxopt_book.core.jaxprs import key_of
from jaxopt_book.objectives.objective import Structure, loss_alone
from jaxopt_book.parts.derivatives.modes import value_and_grad
from jaxopt_book.parts.method import MethodState


def refuse_lookahead(params: Any) -> None:
    if isinstance(params, optax.LookaheadParams):
        raise ValueError(
            "optax.lookahead passes on no objective. Remove it, or call update yourself."
        )


def update_with_objective(
    optimizer: optax.GradientTransformation,
    briefing: Briefing,
    updates: optax.Updates,
    state: optax.OptState,
    **keywords: Any,
) -> tuple[optax.Updates, optax.OptState]:
    """One update at the briefing's parameters, with the objective in the form that it takes."""
    params = briefing.params
    if states_of(optax.contrib.SAMState, state):  # It refuses every keyword but this one.
        evaluate = value_and_grad(briefing, params, briefing.objective.mode)
        keywords = {"grad_fn": keywords.get("grad_fn", lambda point, _: evaluate(point)[1])}
    else:
        keywords["value_fn"] = briefing
        if states_of(optax.contrib.SophiaState, state):
            keywords.setdefault("obj_fn", briefing)

    def update(state: optax.OptState) -> tuple[optax.Updates, optax.OptState]:
        return optax.with_extra_args_support(optimizer).update(updates, state, params, **keywords)

    if briefing.face is None or isinstance(state, MethodState):
        return update(state)
    return update_onto_bounds(update, state, params, briefing.face)


def applied(briefing: Briefing, updates: optax.Updates, state: optax.OptState) -> optax.Params:
    """The parameters after the updates, within any bounds."""
    if (face := briefing.face) is None:
        return optax.apply_updates(briefing.params, updates)
    landed = face.landing(briefing.params, updates)
    # A method decides for itself what to set free. Momentum would only stray.
    return landed if states_of(MethodState, state) else face.on_face(landed)


def _rehearsed(
    optimizer: optax.GradientTransformation, briefing: Briefing, grad: Any, state: Any, extra: dict
) -> tuple[optax.Updates, optax.OptState]:
    shape = jax.eval_shape(loss_alone(briefing.objective), briefing.params)
    # The loss depends on the parameters, but tracing it again would add nothing.
    value = jax.tree.leaves(briefing.params)[0].real.sum().astype(shape.dtype)
    keywords = {"value": value, "grad": grad} | extra
    return update_with_objective(optimizer, briefing, grad, state, **keywords)


def chain_key(
    optimizer: optax.GradientTransformation,
    objective: Structure,
    params: optax.Params,
    extra: dict[str, Any],
) -> Hashable | None:
    """Equal for optimizers that compute the same. None if one holds a traced setting."""
    if (identity := identity_of(optimizer)) and identity.key:
        return identity.key

    def first_update(objective: Structure, params: Any, grad: Any, extra: dict) -> tuple:
        briefing, state = Briefing(objective, params, rehearsal="identity"), optimizer.init(params)
        return state, _rehearsed(optimizer, briefing, grad, state, extra)

    return key_of(first_update, objective, params, params, extra)


def frozen_leaves(
    optimizer: optax.GradientTransformation,
    objective: Structure,
    params: optax.Params,
    state: optax.OptState,
    extra: dict[str, Any],
) -> tuple[bool, ...]:
    """For each leaf, whether the chain never moves it. Refuses weight decay before a method.

    A leaf is frozen if no path through the traced update leads from point or gradient to it.
    """
    count = len(jax.tree.leaves(params))
    if identity_of(optimizer) or not count:
        return (False,) * count

    def update(params: Any, grad: Any, state: Any) -> tuple[optax.Updates, optax.OptState]:
        return _rehearsed(optimizer, Briefing(objective, params, (), "flow"), grad, state, extra)

    traced = jax.make_jaxpr(update)(params, params, state)
    if _follow(traced, [True] * count + [False] * (len(traced.in_avals) - count)).meets_method:
        raise ValueError(MIXED_GRADIENT)
    in_state = [False] * len(jax.tree.leaves(state))
    while True:  # What reaches the state in one step can reach the update in the next.
        reached = _follow(traced, [True] * 2 * count + in_state).outputs
        widened = [old or new for old, new in zip(in_state, reached[count:])]
        if widened == in_state:
            return tuple(not is_reached for is_reached in reached[:count])
        in_state = widened


@dataclasses.dataclass
class _Reach:
    outputs: list[bool]
    meets_method: bool


def _follow(jaxpr: Any, inputs: list[bool]) -> _Reach:
    """Which outputs depend on the chosen inputs, and whether a method's gradient does."""
    live = set(map(id, itertools.compress(jaxpr.invars, inputs)))
    zeros = {id(v) for v, value in zip(jaxpr.constvars, jaxpr.consts) if _is_zero(value)}
    meets_method = False
    for equation in jaxpr.eqns:
        name, used = equation.primitive.name, [id(atom) in live for atom in equation.invars]
        if name in ("mul", "convert_element_type", "broadcast_in_dim") and any(
            _is_zero(atom.val) if isinstance(atom, Literal) else id(atom) in zeros
            for atom in equation.invars
        ):
            zeros.update(map(id, equation.outvars))
            continue
        meets_method |= any(used) and equation.params.get("name") == GRADIENT_ARRIVES
        reached = [any(used)] * len(equation.outvars)
        # A wrapper such as apply_if_finite hides its whole optimizer in one branch.
        if name in ("cond", "jit") and any(used):
            bodies = equation.params.get("branches") or [equation.params["jaxpr"]]
            inner = [_follow(body, used[name == "cond" :]) for body in bodies]
            meets_method |= any(reach.meets_method for reach in inner)
            if name == "jit" or not used[0]:  # Else the choice of branch reaches every output.
                reached = list(map(any, zip(*(reach.outputs for reach in inner))))
        live.update(map(id, itertools.compress(equation.outvars, reached)))
    return _Reach([id(atom) in live for atom in jaxpr.outvars], meets_method)


def _is_zero(value: Any) -> bool:
    is_known = not isinstance(value, jax.core.Tracer) and not jax.dtypes.issubdtype(
        jax.typeof(value).dtype, jax.dtypes.prng_key
    )
    return is_known and not np.any(np.asarray(value))
