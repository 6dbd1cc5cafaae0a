"""The figures of a race."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxopt_book import plots
from jaxopt_book.harness import tuning
from jaxopt_book.harness.report.summary import formatted, is_percentage
from jaxopt_book.harness.store.results import Results

_WIDTH, _ROW_HEIGHT = 10, 3.3


def figures(results: Results) -> dict[str, Figure]:
    """By name, those for which the race has data."""
    drawn = {}
    if results.series("step"):
        drawn = {"final": _final(results), "curves": _curves(results), "cost": _cost(results)}
    if any(run.batch_losses for run in results.runs if not run.diverged):
        drawn["batches"] = _batches(results)
    if any(
        trial.learning_rate for name in results.by_optimizer() for trial in results.trials_of(name)
    ):
        drawn["sensitivity"] = _sensitivity(results)
    return drawn


def _scores(results: Results) -> list[str]:
    names = results.runs[0].records[0].scores
    return [name.removeprefix("test_") for name in names if name.startswith("test_")]


def _label(results: Results, column: str) -> str:
    unit = results.settings["loss_unit"] if column.endswith("_loss") else ""
    return column.replace("_", " ") + f" ({unit})" * bool(unit)


def _figure(rows: float) -> Figure:
    return Figure(figsize=(_WIDTH, rows * _ROW_HEIGHT + 0.7), layout="constrained")


def _draw(
    results: Results, ax: Axes, heights: Mapping, along: Mapping, xlabel: str, column: str
) -> None:
    """Losses get a log scale if they span more than a decade."""
    values = np.concatenate([np.ravel(rows) for rows in heights.values()])
    values = values[np.isfinite(values)]
    is_wide = len(values) > 0 and 0 < 10 * values.min() < values.max()
    plots.curves(
        heights,
        along,
        xlabel=xlabel,
        ylabel=_label(results, column),
        log=bool(is_wide and not is_percentage(column)),
        among=results.by_optimizer(),
        show_legend=False,
        ax=ax,
    )
    ax.yaxis.label.set_parse_math(False)
    for line in ax.get_lines():  # Markers tell the lines apart in grey print.
        marker = _marker(results, str(line.get_gid()))
        line.set(marker=marker, markersize=4, markevery=-(-len(np.ravel(line.get_xdata())) // 10))
    if is_percentage(column):
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def _marker(results: Results, name: str) -> str:
    markers = "os^Dv<>PXph*"
    return markers[list(results.by_optimizer()).index(name) % len(markers)]


def _with_legend(figure: Figure, explanation: str) -> Figure:
    plots.legend(figure.axes[0], on=figure, loc="outside upper center", ncols=4, title=explanation)
    return figure


def _about_bands(results: Results) -> str:
    counts = sorted({len(rows) for rows in results.series("step").values()})
    if counts == [1]:
        return "One seed"
    seeds = " or ".join(map(str, counts))
    return f"Lines: mean of {seeds} seeds. Bands: lowest to highest seed"


def _final(results: Results) -> Figure:
    """The last test scores, on axes that span only them."""
    scores, styles = _scores(results), plots.styles(results.by_optimizer())
    names = list(results.series("step"))
    figure = Figure(figsize=(_WIDTH, 1.2 + 0.42 * len(names)), layout="constrained")
    figure.suptitle("At the end of training. Dots: seeds. Bars and numbers: their mean", size=10)
    for ax, score in zip(figure.subplots(1, len(scores), sharey=True, squeeze=False).flat, scores):
        last = {name: rows[:, -1] for name, rows in results.series(f"test_{score}").items()}
        for row, (name, values) in enumerate(last.items()):
            colour, marker = styles[name]["color"], _marker(results, name)
            ax.plot(values, np.full(len(values), row), marker, color=colour, alpha=0.7)
            ax.plot(values.mean(), row, "|", color=colour, markersize=18, markeredgewidth=2)
            beside = ax.get_yaxis_transform()
            ax.text(1.02, row, formatted(score, values.mean()), va="center", transform=beside)
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set_xlabel(_label(results, f"test_{score}"), parse_math=False)
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.grid(alpha=0.25)
        ax.locator_params(axis="x", nbins=5)
        means = [values.mean() for values in last.values()]
        if is_percentage(score):
            ax.xaxis.set_major_formatter(PercentFormatter(1))
        elif 0 < 10 * min(means) < max(means):
            ax.set_xscale("log")
    return figure


def _curves(results: Results) -> Figure:
    scores, unit = _scores(results), "step" if results.settings["evaluate_every"] else "epoch"
    along = {name: rows[0] for name, rows in results.series(unit).items()}
    figure = _figure(len(scores))
    columns = [f"{split}_{score}" for score in scores for split in ("train", "test")]
    for ax, column in zip(figure.subplots(len(scores), 2).flat, columns):
        _draw(results, ax, results.series(column), along, unit, column)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _with_legend(figure, _about_bands(results))


def _cost(results: Results) -> Figure:
    seconds = {
        name: [
            [results.seconds(name, one) for one in run.records] for run in runs if not run.diverged
        ]
        for name, runs in results.by_optimizer().items()
    }
    costs: dict[str, Any] = {
        "seconds of training": seconds,
        "gradient evaluations": results.series("evaluations"),
    }
    figure = _figure(2)
    columns = ["train_loss", f"test_{results.settings['score']}"]
    for axes, column in zip(figure.subplots(2, 2), columns):
        for ax, (xlabel, cost) in zip(axes, costs.items()):
            along = {name: np.mean(rows, 0) for name, rows in cost.items() if len(rows)}
            _draw(results, ax, results.series(column), along, xlabel, column)
            totals = [values[-1] for values in along.values()]
            if max(totals) > 5 * min(totals):
                ax.set_xscale("log")
    return _with_legend(figure, _about_bands(results))


def _batches(results: Results) -> Figure:
    """The loss on the training batches, and its second half enlarged."""
    steps, losses = {}, {}
    for name, runs in results.by_optimizer().items():
        if curves := [run.batch_losses for run in runs if run.batch_losses and not run.diverged]:
            # A run that began in an earlier release lacks its first points.
            shared_steps = sorted(set.intersection(*map(set, curves)))
            steps[name] = np.array(shared_steps)
            losses[name] = np.array([[curve[step] for step in shared_steps] for curve in curves])
    figure = _figure(1.15)
    for ax, title, share in zip(figure.subplots(1, 2), ("All steps", "The second half"), (0, 0.5)):
        shown = {name: along >= share * along[-1] for name, along in steps.items()}
        heights = {name: losses[name][:, part] for name, part in shown.items()}
        along = {name: steps[name][part] for name, part in shown.items()}
        _draw(results, ax, heights, along, "step", "batch_loss")
        ax.set_title(title, size=10)
    return _with_legend(figure, _about_bands(results))


def _sensitivity(results: Results) -> Figure:
    settings, score = results.settings, results.settings["score"]
    searches = {
        name: tuning.best_search(trials, settings)
        for name in results.by_optimizer()
        if (trials := results.trials_of(name)) and trials[0].learning_rate
    }
    heights = {
        name: [np.nan if trial.diverged else trial.scores[score] for trial in search]
        for name, search in searches.items()
    }
    rates = {name: [trial.learning_rate for trial in search] for name, search in searches.items()}
    figure = _figure(1.25)
    ax = figure.subplots()
    _draw(results, ax, heights, rates, "peak learning rate", f"validation_{score}")
    for line, search in zip(ax.get_lines(), searches.values()):
        line.set(markevery=1)
        chosen: Any = tuning.best(search, settings)
        ring = {"s": 170, "facecolors": "none", "edgecolors": line.get_color(), "zorder": 3}
        ax.scatter(chosen.learning_rate, chosen.scores[score], **ring)  # type: ignore[arg-type]
        lost = [trial.learning_rate for trial in search if trial.diverged]
        on_top = {"transform": ax.get_xaxis_transform(), "clip_on": False, "scaley": False}
        ax.plot(lost, np.ones(len(lost)), "x", color=line.get_color(), **on_top)  # type: ignore[arg-type]
    ax.set_xscale("log")
    has_diverged = any(trial.diverged for search in searches.values() for trial in search)
    return _with_legend(figure, "Rings: the chosen rates" + ". Crosses: diverged" * has_diverged)
