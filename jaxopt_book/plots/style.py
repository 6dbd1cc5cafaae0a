"""What all figures share: one look for each optimizer, and legends."""

import math
import re
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from jaxopt_book.core.names import OPTIMIZERS

# Okabe and Ito's colours for colour-blind readers, with olive for yellow and purple for sky blue.
COLOURS = ["#000000", "#E69F00", "#6A3D9A", "#009E73", "#999933", "#0072B2", "#CC79A7", "#D55E00"]
_DASHES = ["-", "--", ":", "-."]


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Line styles by name, which tell all the lines of a figure apart.

    An optimizer of this library has a colour of its own, and gets it unless another has taken it.
    Any other gets the colour that stands out most. A variant such as "adam:b1=0.8" or
    "newton, damped" shares its optimizer's colour, and lines of one colour differ in their dashes.
    """
    family_of = {name: re.split("[:,]", name)[0] for name in names}
    colours: dict[str, str] = {}
    for index, family in enumerate(OPTIMIZERS):
        own = COLOURS[index % len(COLOURS)]
        if family in family_of.values() and own not in colours.values():
            colours[family] = own
    for family in family_of.values():
        colours.setdefault(family, _most_distinct(list(colours.values())))
    families = list(colours)
    looks: dict[str, dict[str, Any]] = {}
    for name in sorted(family_of, key=lambda n: (families.index(family_of[n]), n != family_of[n])):
        colour = colours[family_of[name]]
        before = sum(look["color"] == colour for look in looks.values())
        looks[name] = {"color": colour, "linestyle": _DASHES[before % len(_DASHES)]}
    return looks


def _most_distinct(used: list[str]) -> str:
    """Of the colours that are used least, the farthest from its nearest used one."""

    def distance(colour: str) -> float:
        return min((math.dist(to_rgb(colour), to_rgb(other)) for other in used), default=0)

    return min(COLOURS, key=lambda colour: (used.count(colour), -distance(colour)))


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def legend(ax: Axes, on: Any = None, **placement: Any) -> None:
    """A legend of the axes' named lines, which shows any name literally.

    Args:
        ax: Axes that `curves` or `paths` drew on.
        on: A figure to put it on, for a legend that several axes share.
        **placement: For matplotlib's `legend`, such as `loc`.
    """
    lines = [line for line in ax.get_lines() if line.get_gid()]
    box = (on or ax).legend(lines, ["name"] * len(lines), edgecolor="none", **placement)
    for text, line in zip(box.get_texts(), lines):
        text.set(text=line.get_gid(), parse_math=False)
