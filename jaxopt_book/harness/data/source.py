"""What a reader finds out about a data set before it loads any pixels."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import psutil


class DataError(ValueError):
    """The data cannot be used, for the reason in the message."""


@dataclass(frozen=True)
class Split:
    """Examples that have not been loaded yet.

    Attributes:
        labels: One class name or number an example, or whatever targets an array holds.
        read: Loads the examples at the given ascending positions, after checking that they fit.
        origin: The folder or array that it comes from, if the format has a choice of them.
    """

    labels: np.ndarray
    read: Callable[[np.ndarray], np.ndarray]
    origin: str = ""

    @classmethod
    def in_memory(cls, images: np.ndarray, labels: np.ndarray) -> "Split":
        check_same_count(len(images), len(labels))
        return cls(labels, lambda positions: images[positions])

    def take(self, positions: np.ndarray) -> "Split":
        return replace(
            self, labels=self.labels[positions], read=lambda some: self.read(positions[some])
        )


@dataclass(frozen=True)
class Source:
    train: Split
    test: Split | None = None
    _: KW_ONLY
    is_table: bool = False  # Its examples are rows of features, and its labels may be values.


def check_same_count(examples: int, labels: int) -> None:
    if examples != labels:
        raise DataError(f"There are {examples} examples but {labels} labels.")


def available_memory() -> int:
    """Free bytes, within the container's limit if there is one."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    available = psutil.virtual_memory().available
    return available if text == "max" else min(available, int(text))


def allocate(shape: Sequence[int], dtype: np.dtype | type) -> np.ndarray:
    """An empty array for images, unless they would not fit in memory."""
    needed = 3 * math.prod(shape) * np.dtype(dtype).itemsize  # As read, converted, and on device.
    if needed > available_memory():
        raise DataError(
            f"{shape[0]:,} examples of shape {tuple(shape[1:])} need {needed / 1e9:.1f} GB of "
            f"memory, and {available_memory() / 1e9:.1f} GB is free. Use a sample (--train-size, "
            "--test-size) or, for image files, a smaller --image-size."
        )
    return np.empty(shape, dtype)


def read_rows(
    stream: IO[bytes], positions: np.ndarray, row_shape: Sequence[int], dtype: np.dtype
) -> np.ndarray:
    """Some rows of the array that starts where the stream stands, without holding the others."""
    rows = allocate((len(positions), *row_shape), dtype)
    start, size = stream.tell(), math.prod(row_shape) * dtype.itemsize
    for index, position in enumerate(positions.tolist()):
        stream.seek(start + position * size)
        raw = stream.read(size)
        if len(raw) < size:
            raise DataError(f"{stream.name} is cut short: it ends before example {position}.")
        rows[index] = np.frombuffer(raw, dtype).reshape(row_shape)
    return rows


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, less what operating systems and editors leave there."""
    litter = (".", "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(litter)]  # noqa: PTH208
