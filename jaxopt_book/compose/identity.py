"""How our optimizers are told apart, so that a fresh `bfgs()` compiles nothing anew."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import optax

type _Factory[**Settings] = Callable[Settings, optax.GradientTransformationExtraArgs]
_PLAIN = (bool, int, float, str, type(None))


class Identity(NamedTuple):
    """What is known of an optimizer without tracing it.

    Attributes:
        name: Its factory's.
        key: Equal for equal settings. None if one is a function or an array.
        is_flat: Whether it would take the same steps if all leaves were one vector.
    """

    name: str
    key: Hashable | None
    is_flat: bool


def reads_shapes[**Settings](factory: _Factory[Settings]) -> _Factory[Settings]:
    """Mark a factory, beneath `known_by_settings`, whose steps depend on the leaves' shapes."""
    vars(factory).update(reads_shapes=True)
    return factory


def known_by_settings[**Settings](factory: _Factory[Settings]) -> _Factory[Settings]:
    """Record on each optimizer's update the call that made it."""

    @functools.wraps(factory)
    def make(*args: Settings.args, **kwargs: Settings.kwargs) -> Any:
        optimizer = factory(*args, **kwargs)
        is_plain = all(isinstance(value, _PLAIN) for value in (*args, *kwargs.values()))
        key = repr((factory.__module__, factory.__name__, args, kwargs)) if is_plain else None
        is_flat = is_plain and not hasattr(factory, "reads_shapes")
        identity = Identity(factory.__name__, key, is_flat)
        vars(optimizer.update).update(identity=identity, init=optimizer.init)
        return optimizer

    return make


def identity_of(optimizer: optax.GradientTransformation) -> Identity | None:
    """None unless it comes straight from one of our factories."""
    is_whole = getattr(optimizer.update, "init", None) is optimizer.init
    return getattr(optimizer.update, "identity", None) if is_whole else None
