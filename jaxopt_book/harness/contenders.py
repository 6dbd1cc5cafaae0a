"""From what a user names to the optimizers that race."""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import optax

from jaxopt_book.core.checks import check_choice, check_learning_rate
from jaxopt_book.harness import names
from jaxopt_book.harness.advice import ADVICE, FromRun
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.schedules import SCHEDULES

# By function name, for optax's optimizers too. Others get their own default, or else Adam's.
_DEFAULT_RATES = {
    "sgd": 0.1,
    "momentum": 0.02,
    "nesterov": 0.02,
    "adagrad": 0.02,
    "rmsprop_nesterov": 3e-4,
    "adadelta": 1.0,
    "muon": 0.01,
}
# The schedule scales their steps afterwards.
_TAKE_NO_SCHEDULE = ("rprop", "sm3", "optimistic_adam")

Optimizers = Sequence[str] | Mapping[str, str | optax.GradientTransformation | Callable]
Search = Mapping[str, Mapping[str, Sequence[Any]]]


@dataclasses.dataclass(frozen=True)
class Contender:
    """An optimizer in a race.

    Attributes:
        name: Its label.
        factory: Makes the transformation from `settings`.
        race_schedule: The schedule of the optimizers that have none of their own.
        given: The user's settings, which may include "learning_rate" and "schedule".
        advice: The harness's, which the user's override.
        search: For some settings, the values among which tuning chooses.
        definition: The text that it was made from, if any.
    """

    name: str
    factory: Callable[..., optax.GradientTransformation]
    race_schedule: str
    given: dict[str, Any] = dataclasses.field(default_factory=dict)
    advice: dict[str, Any] = dataclasses.field(default_factory=dict)
    search: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    definition: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        own = {"learning_rate": _default_rate(self.factory), "schedule": self.race_schedule}
        return own | self.advice | self.given

    @property
    def learning_rate(self) -> float | None:
        """None for a method that sizes its own steps."""
        rate = self.settings["learning_rate"]
        return rate and float(rate)

    def choices(self) -> list[dict[str, Any]]:
        """Every combination of the values to search."""
        return [dict(zip(self.search, one)) for one in itertools.product(*self.search.values())]

    def with_settings(self, settings: dict[str, Any]) -> "Contender":
        return dataclasses.replace(self, given=self.given | settings)

    def make(
        self, feed: Feed, rate: jax.Array, total_steps: jax.Array
    ) -> optax.GradientTransformationExtraArgs:
        settings = {
            key: value.make(feed, total_steps) if isinstance(value, FromRun) else value
            for key, value in self.settings.items()
        }
        has_rate = settings.pop("learning_rate") is not None
        schedule = SCHEDULES[settings.pop("schedule")]
        make = functools.partial(self.factory, **settings)
        if not has_rate:
            tx = make()
        elif settings.get("warmup_steps"):  # The schedule-free optimizers then make their own.
            tx = make(learning_rate=rate)
        elif getattr(self.factory, "__name__", "") in _TAKE_NO_SCHEDULE:
            scaling = optax.scale_by_schedule(lambda step: schedule(step / total_steps))
            tx = optax.chain(make(learning_rate=rate), scaling)
        else:
            tx = make(learning_rate=lambda step: rate * schedule(step / total_steps))
        if not hasattr(tx, "update"):
            raise TypeError("it is not an optax transformation.")
        return optax.with_extra_args_support(tx)


def contenders(
    optimizers: Optimizers,
    learning_rate: float | Mapping[str, float] | None,
    schedule: str,
    search: Search | None = None,
) -> list[Contender]:
    if isinstance(optimizers, str):
        optimizers = [name.strip() for name in optimizers.split(",") if name.strip()]
    if isinstance(optimizers, Mapping):
        entries = list(optimizers.items())
    elif all(isinstance(name, str) for name in optimizers):
        entries = [(name, name) for name in optimizers]
    else:
        raise TypeError('Give transformations a name each: compare({"mine": tx, "adam": "adam"}).')
    if not entries or len(dict(entries)) < len(entries):
        raise ValueError("Name at least one optimizer, and each only once.")
    check_choice("schedule", schedule, SCHEDULES)
    search = search or {}
    for name in search:
        check_choice("optimizer in search", name, dict(entries))
    field = [_contender(name, one, schedule, search.get(name, {})) for name, one in entries]
    return _with_rates(field, learning_rate)


def _contender(
    name: str, optimizer: Any, schedule: str, searched: Mapping[str, Sequence[Any]]
) -> Contender:
    definition = optimizer if isinstance(optimizer, str) else None
    factory, values = names.parse(definition) if definition else (optimizer, {})
    if hasattr(optimizer, "update"):
        factory = lambda: optimizer  # noqa: E731
    if isinstance(factory, functools.partial) and not factory.args:
        values = {key: [value] for key, value in factory.keywords.items()} | values
        factory = factory.func
    values |= {key: list(some) for key, some in searched.items()}
    _check(name, factory, values)
    is_from_optax = getattr(factory, "__module__", "").startswith("optax.")
    return Contender(
        name,
        factory,
        schedule,
        given={key: some[0] for key, some in values.items()},
        advice=ADVICE.get(getattr(factory, "__name__", ""), {}) if is_from_optax else {},
        search={key: some for key, some in values.items() if len(some) > 1},
        definition=definition,
    )


def _check(name: str, factory: Callable, values: dict[str, list[Any]]) -> None:
    signature = inspect.signature(factory)
    try:
        signature.bind_partial(**{key: None for key in values if key != "schedule"})
    except TypeError as error:
        raise ValueError(
            f"{name}: {error}. It takes {', '.join(signature.parameters) or 'nothing'}."
        ) from None
    for key, some in values.items():
        is_plain = all(isinstance(value, bool | int | float | str | None) for value in some)
        if len(some) != 1 and not (some and is_plain and key != "learning_rate"):
            raise ValueError(
                f"{name}: cannot search {key} among {some}. Give numbers, booleans or names, and "
                "one learning rate, from which tuning starts."
            )
    for schedule in values.get("schedule", ()):
        check_choice("schedule", schedule, SCHEDULES)
    if (rate := values.get("learning_rate", [None])[0]) is not None:
        check_learning_rate(rate)


def _default_rate(factory: Callable) -> float | None:
    parameter = inspect.signature(factory).parameters.get("learning_rate")
    if parameter is None:
        return None
    own = 1e-3 if parameter.default is parameter.empty else parameter.default
    return _DEFAULT_RATES.get(getattr(factory, "__name__", ""), own)


def _with_rates(
    field: list[Contender], rates: float | Mapping[str, float] | None
) -> list[Contender]:
    if rates is None:
        return field
    settable = [one.name for one in field if one.learning_rate is not None]
    if not isinstance(rates, Mapping):
        rates = dict.fromkeys(settable, rates)
    for name, rate in rates.items():
        if name not in settable:
            raise ValueError(f"Cannot set a learning rate for {name!r}, only for {settable}.")
        check_learning_rate(rate)
    return [
        one.with_settings({"learning_rate": rates[one.name]}) if one.name in rates else one
        for one in field
    ]
