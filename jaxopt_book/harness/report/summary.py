"""The table that ends a race."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxopt_book.harness import tuning
from jaxopt_book.harness.store.results import Record, Results, Run


class Target(NamedTuple):
    """A test score whose time is reported."""

    score: str
    value: float
    higher_is_better: bool

    def first_reached(self, run: Run) -> Record | None:
        sign = 1 if self.higher_is_better else -1
        name = f"test_{self.score}"
        return next((r for r in run.records if sign * r.scores[name] >= sign * self.value), None)


def target_of(results: Results) -> Target:
    """The one asked for, or the median of the optimizers' best, rounded to be a little easier."""
    settings = results.settings
    if settings["target_accuracy"] is not None:
        return Target("accuracy", settings["target_accuracy"], True)
    if settings["target_loss"] is not None:
        return Target("loss", settings["target_loss"], False)
    score, sign = settings["score"], 1 if settings["higher_is_better"] else -1
    peaks = [(sign * runs).max(1).mean() for runs in results.series(f"test_{score}").values()]
    median = statistics.median([peak for peak in peaks if math.isfinite(peak)] or [0])
    digits = 2 if is_percentage(score) else 2 - math.floor(math.log10(abs(median) or 1))
    return Target(score, sign * math.floor(median * 10**digits) / 10**digits, sign > 0)


def is_percentage(score: str) -> bool:
    return score.endswith("accuracy")


def formatted(score: str, value: float) -> str:
    return f"{value:.1%}" if is_percentage(score) else significant(value, 4)


def significant(value: float, digits: int = 3) -> str:
    """With so many digits, trailing zeros among them, and with a power of ten only if need be."""
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def summary(results: Results) -> list[dict[str, str]]:
    """One row of text an optimizer: its last record, as mean ± standard deviation over seeds."""
    target = target_of(results)
    return [_row(results, name, runs, target) for name, runs in results.by_optimizer().items()]


def _row(results: Results, name: str, runs: list[Run], target: Target) -> dict[str, str]:
    last = [run.records[-1] for run in runs if not run.diverged]
    rate, seconds = runs[0].learning_rate, [results.seconds(name, record) for record in last]
    if is_percentage(target.score):
        goal = f"{100 * target.value:g}%"
    else:
        goal = f"{target.score.replace('_', ' ')} {target.value:g}"
    return {
        "optimizer": name,
        "learning rate": "" if rate is None else f"{rate:.3g}",
        "chosen": ", ".join(f"{key}={value}" for key, value in runs[0].choice.items()),
        "trials": str(len(results.trials_of(name)) or ""),
        **{
            score.replace("_", " "): _spread(score, [record.scores[score] for record in last])
            for score in runs[0].records[0].scores
        },
        "ms a step": _time([1e3 * s / r.step for s, r in zip(seconds, last)]),
        "train seconds": _time(seconds),
        f"seconds to {goal}": _time_to(results, target, runs),
        "compile seconds": significant(runs[0].compile_seconds, 2),
        "note": "; ".join(filter(None, _notes(results, name, runs))),
    }


def _spread(score: str, values: Sequence[float]) -> str:
    if len(values) < 2:
        return formatted(score, values[0]) if values else ""
    mean = formatted(score, statistics.fmean(values))
    if is_percentage(score):
        return f"{mean} ± {np.std(values, ddof=1):.1%}"
    return _with_deviation(mean, values)


def _time(values: Sequence[float]) -> str:
    """Seeds share one cost of an evaluation, so their times often agree in every digit shown."""
    if not values:
        return ""
    mean = significant(statistics.fmean(values))
    return mean if len(set(map(significant, values))) == 1 else _with_deviation(mean, values)


def _with_deviation(mean: str, values: Sequence[float]) -> str:
    """The deviation has as many decimals as the mean."""
    style = ".2g" if "e" in mean else f",.{len(mean.partition('.')[2])}f"
    return f"{mean} ± {np.std(values, ddof=1):{style}}"


def _time_to(results: Results, target: Target, runs: list[Run]) -> str:
    reached = [(run.optimizer, target.first_reached(run)) for run in runs]
    times = [results.seconds(name, record) for name, record in reached if record]
    if len(times) == len(runs):
        return _time(times)
    return f"{_time(times)} ({len(times)} of {len(runs)})" if times else "never"


def _notes(results: Results, name: str, runs: list[Run]) -> list[str]:
    settings, diverged = results.settings, [run for run in runs if run.diverged]
    notes = [settings["optimizers"][name].get("note", "")]
    if len(runs) == 1 and diverged:
        end = diverged[0].records[-1]
        when = f"by step {end.step}" if settings["evaluate_every"] else f"in epoch {end.epoch}"
        notes.append(f"diverged {when}")
    elif diverged:
        notes.append(f"diverged in {len(diverged)} of {len(runs)} seeds")
    if edge := tuning.edge(results.trials_of(name), settings):
        notes.append(f"best rate is the {edge} tried, and the search's budget is spent")
    if len(runs) < settings["seeds"]:
        notes.append(f"has {len(runs)} of {settings['seeds']} seeds")
    is_compared = len(results.series("step")) > 1 and len(diverged) < len(runs)
    if is_compared and name not in results.seconds_an_evaluation:
        notes.append("timed apart from the others")
    if len({run.software for run in results.runs}) > 1:
        notes.append(f"ran with {' and '.join(dict.fromkeys(run.software for run in runs))}")
    return notes
