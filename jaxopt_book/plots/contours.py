"""The paths of optimizers over the contours of a function of two variables."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxopt_book.drivers.result import Result
from jaxopt_book.plots.recorded import recorded
from jaxopt_book.plots.style import axes, legend, styles

_GRID = 200
_MOST_DOTS = 60

Limits = tuple[tuple[float, float], tuple[float, float]]


def _points(name: str, run: Result | ArrayLike) -> np.ndarray:
    points = np.asarray(recorded(name, run, "params"))
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"The path of {name} must be shaped (steps, 2): the parameters must be one array of "
            "two numbers."
        )
    return points


def _limits_around(tracks: list[np.ndarray]) -> Any:
    points = np.concatenate(tracks)
    points = points[np.isfinite(points).all(1)]
    low, high = points.min(0), points.max(0)
    margin = 0.1 * ((high - low).max() or 1)
    return np.stack([low - margin, high + margin], 1)


def paths(
    value_fn: Callable[[Any], Any],
    runs: Mapping[str, Result | ArrayLike],
    *,
    limits: Limits | None = None,
    minimizer: ArrayLike | None = None,
    among: Iterable[str] = (),
    show_legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One path an optimizer, over contours. Short paths have a dot at each step.

    Args:
        value_fn: The objective, a function of an array of two numbers.
        runs: By name, a result of `minimize` with `history=True`, or points shaped (steps, 2).
        limits: ((left, right), (bottom, top)). By default all the paths fit.
        minimizer: A point to mark with a star.
        among: The names in all panels of a figure, so that each keeps one look.
        show_legend: False leaves the legend to `legend`.
        ax: Axes to draw on. The default is a new figure.
    """
    if not runs:
        raise ValueError("There are no runs to draw.")
    tracks = {name: _points(name, run) for name, run in runs.items()}
    star = np.reshape([] if minimizer is None else minimizer, (-1, 2))
    across, up = _limits_around([*tracks.values(), star]) if limits is None else limits
    sides = [np.linspace(low, high, _GRID) for low, high in (across, up)]
    grid = np.stack(np.meshgrid(sides[0], sides[1]), -1)
    heights = np.ma.masked_invalid(jax.jit(jax.vmap(jax.vmap(value_fn)))(grid))
    # Levels by area, which shows both a flat valley and steep walls.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.04, 0.98, 16) ** 2))
    ax = axes(ax)
    ax.contour(
        grid[..., 0], grid[..., 1], heights, levels, colors="0.8", linewidths=0.8, linestyles="-"
    )
    style_of = styles([*among, *tracks])
    for name, points in tracks.items():
        dots = "." if len(points) <= _MOST_DOTS else None
        ax.plot(*points.T, gid=name, marker=dots, **style_of[name])
    starts = np.reshape([points[0] for points in tracks.values()], (-1, 2))
    ax.scatter(starts[:, 0], starts[:, 1], s=45, c="white", edgecolors="black", zorder=3)
    ax.scatter(star[:, 0], star[:, 1], s=170, marker="*", c="white", edgecolors="black", zorder=3)
    ax.set(xlim=across, ylim=up, xlabel="first parameter", ylabel="second parameter", aspect=1)
    if show_legend:
        legend(ax)
    return ax


def animation(
    value_fn: Callable[[Any], Any],
    runs: Mapping[str, Result | ArrayLike],
    *,
    frames: int = 50,
    **options: Any,
) -> FuncAnimation:
    """`paths`, growing step by step. In a notebook, show `HTML(animation.to_jshtml())`.

    Args:
        value_fn: As for `paths`.
        runs: As for `paths`.
        frames: The most frames to draw. Longer runs advance several steps a frame.
        **options: `limits` and `minimizer`, as for `paths`.
    """
    figure = Figure(figsize=(7, 4.5), dpi=80, layout="constrained")
    ax = paths(value_fn, runs, show_legend=False, ax=figure.subplots(), **options)
    legend(ax, on=figure, loc="outside right upper")
    tracks = {line: np.array(line.get_xydata()) for line in ax.get_lines()}
    last = max(map(len, tracks.values())) - 1

    def draw(step: int) -> list:
        for line, points in tracks.items():
            line.set_data(points[: step + 1].T)
            line.set(marker="o", markevery=[min(step, len(points) - 1)])
        ax.set_title(f"step {step}")
        return list(tracks)

    return FuncAnimation(
        figure, draw, np.unique(np.linspace(0, last, frames, dtype=int)), interval=100
    )
