"""Draw docs/speed.png from the first table of docs/performance.md, so that the two agree."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def first_table():
    lines = (DOCS / "performance.md").read_text("utf-8").splitlines()
    from_table = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    rows = list(itertools.takewhile(bool, from_table))[2:]
    return [[cell.strip(" ").replace("`", "") for cell in row.split("|")[1:-1]] for row in rows]


def main():
    rows = first_table()
    figure = Figure(figsize=(8.5, 0.9 + 0.27 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for place, (_, mean, least, most) in enumerate(rows):
        ax.plot([float(least or mean), float(most or mean)], [place] * 2, color="0.75", linewidth=3)
        ax.plot(float(mean), place, "o", color="#0072B2")
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel("speed-up over the best peer (bars: min to max)")
    ax.set_yticks(range(len(rows)), [row[0] for row in rows])
    ax.set_xticks(ticks := [0.2, 0.5, 1, 2, 5], map(str, ticks))
    ax.minorticks_off()
    ax.grid(alpha=0.25)
    figure.savefig(DOCS / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
