"""Fix an optimizer's objective once."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.briefing import Briefing
from jaxopt_book.compose.chains import (
    applied,
    chain_key,
    frozen_leaves,
    refuse_lookahead,
    update_with_objective,
)
from jaxopt_book.core import trees
from jaxopt_book.core.compilation import Static, call_compiled
from jaxopt_book.core.dtypes import cast_like
from jaxopt_book.core.tracing import has_tracers, is_traceable
from jaxopt_book.objectives.arguments import Data, named_by
from jaxopt_book.objectives.bounds import feasible_set
from jaxopt_book.objectives.feasible import FeasibleSet, anywhere, only
from jaxopt_book.objectives.objective import Structure, as_objective, scalar_of
from jaxopt_book.parts.derivatives.modes import value_and_grad


def bind(
    optimizer: optax.GradientTransformation,
    value_fn: Callable,
    *,
    bounds: Any = None,
    l1: Any = None,
) -> optax.GradientTransformationExtraArgs:
    """Give `optimizer` its objective, so that plain `update(grads, state, params)` works.

    Put it outermost: from there it also serves methods inside `optax.masked` and
    `optax.partition`. Keywords of `update` reach `value_fn` if its signature names them.
    Pass `value=` and `grad=` too if you have them, which saves computing them again.

    Args:
        optimizer: Any optax transformation.
        value_fn: `(params, ...) -> loss`, or `(loss, aux)`. The optimizer sees only the loss.
        bounds: As for `minimize`. Each update then leads to a point within them.
        l1: As for `minimize`. Leave the penalty out of `value_fn`, its value and its gradient.

    Examples:
        >>> tx = jb.bind(jb.newton(), lambda x, target: (x - target) ** 2 / 2)
        >>> print(tx.update(-3.0, tx.init(0.0), 0.0, target=3.0)[0])
        3.0
    """
    if not callable(value_fn):
        raise TypeError("bind takes the optimizer first and the objective second.")

    def init(params: optax.Params) -> optax.OptState:
        feasible = feasible_set(params, bounds, l1) if jax.tree.leaves(params) else None
        return optimizer.init(params if feasible is None else feasible.nearest(params))

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("A bound optimizer needs params: update(grads, state, params).")
        refuse_lookahead(params)
        given = extra.pop("value_fn", value_fn)
        if isinstance(given, Briefing):  # An outer bind or minimize has done the work.
            if bounds is not None or l1 is not None:
                raise ValueError("Give bounds and l1 to the outermost bind, or to minimize.")
            inner = optax.with_extra_args_support(optimizer)
            return inner.update(updates, state, params, value_fn=given, **extra)
        known = {key: extra.pop(key) for key in ("value", "grad") if key in extra}
        data, params = named_by(given, extra), cast_like(params, params)
        objective = as_objective(given).traced(params, Data.of(kwargs=data))
        rest = {key: value for key, value in extra.items() if key not in data}
        arguments: tuple = (
            objective,
            updates,
            state,
            params,
            known,
            rest,
            feasible_set(params, bounds, l1),
        )
        is_eager = not has_tracers(arguments) and all(map(is_traceable, jax.tree.leaves(rest)))
        if is_eager and (key := chain_key(optimizer, objective, params, rest)) is not None:
            return call_compiled(_bound_update, Static(optimizer, key), *arguments)
        return _bound_update(Static(optimizer, None), *arguments)

    return optax.GradientTransformationExtraArgs(init, update)


def _bound_update(
    optimizer: Static,
    objective: Structure,
    updates: optax.Updates,
    state: optax.OptState,
    params: optax.Params,
    known: dict[str, Any],
    rest: dict[str, Any],
    feasible: FeasibleSet | None,
) -> tuple[optax.Updates, optax.OptState]:
    frozen = frozen_leaves(optimizer.value, objective, params, state, rest)
    briefing = Briefing(objective, params if feasible is None else feasible.nearest(params), frozen)

    def evaluated() -> dict[str, Any]:
        value, grad = value_and_grad(briefing, params, objective.mode)(briefing.params)
        return {"value": value, "grad": optax.tree.conj(grad)}

    if len(known) < 2:
        # The updates need not be the gradient: a link may come first, or they are a micro-batch's.
        known = evaluated() | known
    if feasible is None:
        return update_with_objective(optimizer.value, briefing, updates, state, **known, **rest)

    # What was computed at a start outside the bounds says nothing about the point inside.
    given = scalar_of(known["value"]), known["grad"], updates
    was_outside = anywhere(jax.tree.map(jnp.not_equal, briefing.params, params))
    value, grad, updates = trees.when(
        was_outside,
        lambda: cast_like(operator.itemgetter("value", "grad", "grad")(evaluated()), given),
        given,
    )
    face = feasible.face(briefing.params, grad)
    updates, state = update_with_objective(
        optimizer.value,
        within := dataclasses.replace(briefing, face=face),
        only(face.free, face.with_slopes(updates)),
        state,
        value=face.penalized(value, briefing.params),
        grad=face.residual,
        **rest,
    )
    return jax.tree.map(_update_to, applied(within, updates, state), params, *feasible[:2]), state


def _update_to(target: jax.Array, x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """The update that leads there. Where rounding allows none, one that ends just inside."""
    update = target - x
    end, nudge = x + update, 2 * jnp.finfo(x.dtype).eps * jnp.abs(update)
    return update + jnp.where(end < low, nudge, jnp.where(end > high, -nudge, 0))
