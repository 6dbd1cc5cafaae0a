"""Links that need only gradients, and the chains that we make of them."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from jaxopt_book.core.checks import check_inexact
from jaxopt_book.core.dtypes import cast_like, widen
from jaxopt_book.parts.method import MethodState


def in_full_precision(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Run `inner` in at least float32. Updates keep the gradients' dtypes and state its own."""
    inner = optax.with_extra_args_support(inner)

    def init(params: optax.Params) -> optax.OptState:
        check_inexact(params)
        return inner.init(widen(params))

    def update(
        updates: optax.Updates, state: optax.OptState, params: Any = None, **extra: Any
    ) -> tuple[optax.Updates, optax.OptState]:
        steps, new_state = inner.update(widen(updates), state, widen(params), **extra)
        return cast_like(steps, updates), cast_like(new_state, state)

    return optax.GradientTransformationExtraArgs(init, update)


def gradient_link(init: Callable, update: Callable) -> optax.GradientTransformationExtraArgs:
    """A transformation from `init(params)` and `update(grads, state)`."""
    return in_full_precision(
        optax.GradientTransformation(init, lambda grads, state, _=None: update(grads, state))
    )


def chain(*links: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """`optax.chain`, rounding to the gradients' dtype once at the end and not after each link."""
    return in_full_precision(optax.chain(*links))


@jax.tree_util.register_pytree_with_keys_class
class ShortenedState(tuple):
    """The state of a chain that starts with a method, which also answers for that method's fields.

    Orbax and Flax store it as the plain tuple that it is.
    """

    def __new__(cls, *links: Any, **by_position: Any) -> "ShortenedState":
        return super().__new__(cls, links or [by_position[n] for n in sorted(by_position)])

    def __getnewargs__(self) -> tuple:
        return tuple(self)

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self))))

    def __getattr__(self, name: str) -> Any:
        if name.isdigit():
            return self[int(name)]
        if name in MethodState._fields:
            return getattr(self[0], name)
        raise AttributeError(name)

    def tree_flatten_with_keys(self) -> tuple[list, None]:
        return [(jax.tree_util.SequenceKey(n), link) for n, link in enumerate(self)], None

    @classmethod
    def tree_unflatten(cls, _: None, links: Any) -> "ShortenedState":
        return cls(*links)


def shortened(
    method: optax.GradientTransformation, *links: optax.GradientTransformation
) -> optax.GradientTransformationExtraArgs:
    """A method followed by links that scale its step, with the method's state still in view."""
    whole = optax.chain(method, *links)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        updates, new = whole.update(updates, tuple(state), params, **extra)
        return updates, ShortenedState(*new) if isinstance(state, ShortenedState) else new

    return optax.GradientTransformationExtraArgs(
        lambda params: ShortenedState(*whole.init(params)), update
    )
