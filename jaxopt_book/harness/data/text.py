"""A text file as bytes, with its end held out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxopt_book.harness.data.source import DataError, available_memory

SUFFIXES = (".txt", ".text", ".md")
CONTEXT = 64
# More would make scoring a large text slower than training on it, for digits that nobody needs.
_MOST_TEST_BYTES = 2**17
# As a string of up to four bytes a character, as bytes, in windows, and on the device.
_COPIES = 7


@dataclass(frozen=True, repr=False)
class Text:
    """A text ready for `compare`, as two arrays of UTF-8 bytes. `load_data` makes one."""

    name: str
    train: np.ndarray
    test: np.ndarray

    def describe(self) -> str:
        """What was read, for a person to check."""
        lines = [repr(self)]
        for name, part in [("Training (the start)", self.train), ("Test (the end)", self.test)]:
            opening = part[:40].tobytes().decode(errors="ignore")
            lines.append(f"{name}: {len(np.unique(part))} different bytes; begins {opening!r}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{self.name}: {len(self.train):,} training and {len(self.test):,} test bytes"


def read_text(path: Path, train_size: int | None, test_size: int | None) -> Text:
    if (needed := _COPIES * path.stat().st_size) > available_memory():
        raise DataError(
            f"{path} needs {needed / 1e9:.1f} GB of memory, and {available_memory() / 1e9:.1f} GB "
            "is free. Save a part of it."
        )
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 at byte {error.start:,}. Save it as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} has zero bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    everything = np.frombuffer(text.encode(), np.uint8)
    test_size = test_size or min(len(everything) // 10, _MOST_TEST_BYTES)
    train_size = train_size or max(0, len(everything) - test_size)
    if min(train_size, test_size) <= CONTEXT or train_size + test_size > len(everything):
        raise DataError(
            f"Cannot take {train_size:,} training and {test_size:,} test bytes: {path} has "
            f"{len(everything):,}, and each part needs more than {CONTEXT}."
        )
    return Text(path.name, everything[:train_size], everything[-test_size:])
