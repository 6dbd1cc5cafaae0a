"""Choose settings on a validation split, with the same budget for every search.

A search tries rates half a decade apart around the optimizer's own. While the best is the lowest
or the highest so far, it tries the next one beyond, and at last one halfway between the best and
its better neighbour: up to `extra_trials` more in all. Each combination of the other settings gets
a search of its own.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jaxopt_book.harness.contenders import Contender
from jaxopt_book.harness.store.results import Trial

Settings = Mapping[str, Any]


def next_trial(
    contender: Contender, trials: Sequence[Trial], settings: Settings
) -> tuple[float | None, dict[str, Any]] | None:
    """The rate and the other settings to try after these trials, or None if tuning is over."""
    if not settings["trials"]:
        return None
    for choice in contender.choices():
        tried = [trial for trial in trials if trial.choice == choice]
        if not contender.learning_rate:
            if choice and not tried:
                return contender.learning_rate, choice
        elif (place := _next_place(contender.learning_rate, tried, settings)) is not None:
            return float(f"{contender.learning_rate * 10 ** (place / 2):.3g}"), choice
    return None


def _next_place(own_rate: float, tried: Sequence[Trial], settings: Settings) -> float | None:
    """In half decades from the optimizer's own rate."""

    def place(trial: Trial) -> float:
        return round(4 * math.log10(_rate(trial) / own_rate)) / 2

    if len(tried) < settings["trials"]:
        return len(tried) - settings["trials"] // 2
    has_gone_halfway = not place(tried[-1]).is_integer()
    if has_gone_halfway or len(tried) >= settings["trials"] + settings["extra_trials"]:
        return None
    at = place(best(tried, settings))
    if side := edge(tried, settings):
        return at - 1 if side == "lowest" else at + 1
    neighbours = [trial for trial in tried if abs(place(trial) - at) == 1]
    return (at + place(best(neighbours, settings))) / 2


def _rate(trial: Trial) -> float:
    return trial.learning_rate or 0.0


def best(trials: Sequence[Trial], settings: Settings) -> Trial:
    """By the task's score, then by the loss. If all diverged, the lowest rate."""
    sign = -1 if settings["higher_is_better"] else 1
    return min(
        (trial for trial in trials if not trial.diverged),
        key=lambda trial: (sign * trial.scores[settings["score"]], trial.scores["loss"]),
        default=min(trials, key=_rate),
    )


def best_search(trials: Sequence[Trial], settings: Settings) -> list[Trial]:
    """The trials that share all settings but the rate with the best one, by rate."""
    choice = best(trials, settings).choice
    return sorted((trial for trial in trials if trial.choice == choice), key=_rate)


def edge(trials: Sequence[Trial], settings: Settings) -> str:
    """Whether the best rate is the "lowest" or the "highest" that was tried. Else empty."""
    if not (trials and trials[0].learning_rate):
        return ""
    search, winner = best_search(trials, settings), best(trials, settings)
    return "lowest" if winner is search[0] else "highest" if winner is search[-1] else ""
