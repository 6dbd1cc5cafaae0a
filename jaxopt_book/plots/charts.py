"""Convergence curves and spectra."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxopt_book.diagnostics.spectrum import Diagnosis
from jaxopt_book.drivers.result import Result
from jaxopt_book.plots.recorded import recorded
from jaxopt_book.plots.style import COLOURS, axes, legend, styles


def curves(
    values: Mapping[str, Result | ArrayLike],
    x: Mapping[str, ArrayLike] | None = None,
    *,
    xlabel: str = "step",
    ylabel: str = "loss",
    log: bool = True,
    among: Iterable[str] = (),
    show_legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One curve an optimizer. Values shaped (runs, points) are drawn as their mean and range.

    Args:
        values: By name, the heights of a curve; or a result with a history, for its losses.
        x: By name, their positions. The default counts from 0.
        xlabel: The label below.
        ylabel: The label at the side.
        log: Whether the heights are on a log scale.
        among: The names in all panels of a figure, so that each keeps one look.
        show_legend: False leaves the legend to `legend`.
        ax: Axes to draw on. The default is a new figure.
    """
    ax = axes(ax)
    style_of = styles([*among, *values])
    for name in values:
        style = style_of[name]
        runs = np.atleast_2d(np.asarray(recorded(name, values[name], "value"), float))
        along = np.arange(runs.shape[1]) if x is None else np.asarray(x[name])
        marker = "o" if len(along) == 1 else None
        ax.plot(along, runs.mean(0), gid=name, marker=marker, **style)
        if len(runs) > 1:
            ax.fill_between(along, runs.min(0), runs.max(0), color=style["color"], alpha=0.15, lw=0)
    ax.set(xlabel=xlabel, ylabel=ylabel, yscale="log" if log and values else "linear")
    low, high = ax.get_ylim()
    if log and high < 10 * low:  # Within one decade, plain numbers read better than powers.
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("{x:g}")
    ax.grid(alpha=0.25)
    if show_legend:
        legend(ax)
    return ax


def spectrum(diagnosis: Diagnosis, *, width: float | None = None, ax: Axes | None = None) -> Axes:
    """The density of eigenvalues from `diagnose`, on a log scale so that outliers show."""
    ax = axes(ax)
    low, high = float(diagnosis.lowest.value), float(diagnosis.highest.value)
    margin = 0.05 * (max(high - low, abs(high)) or 1)
    grid = np.linspace(min(low, 0) - margin, max(high, 0) + margin, 1000)
    density = np.asarray(diagnosis.density(grid, width))
    at_ends = np.asarray(diagnosis.density(np.array([low, high]), width))
    floor = max(at_ends.min() / 30, density.max() * 1e-10)
    ax.fill_between(grid, np.maximum(density, floor), floor, color=COLOURS[5], alpha=0.7, lw=0)
    ax.axvline(0, color="black", lw=0.8)
    ax.set(xlabel="eigenvalue", ylabel="density", yscale="log", ylim=(floor, None))
    ax.set_title(f"eigenvalues from {low:.3g} to {high:.3g}")
    return ax
