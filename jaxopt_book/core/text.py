"""Plain tables for the terminal."""

import itertools
from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells in columns that line up. A column without any text is left out."""
    columns = [c for c in itertools.zip_longest(*rows, fillvalue="") if any(c)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded))
