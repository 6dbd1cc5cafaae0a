"""The IDX files of MNIST and Fashion-MNIST, gzipped or not."""

import gzip
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxopt_book.harness.data.source import DataError, Source, Split, check_same_count, read_rows

NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?$")


def read_idx(files: Iterable[Path]) -> Source:
    found: dict[tuple[str, str], Path] = {}
    for file in files:
        if match := NAME.search(file.name):
            first = found.setdefault((match[1].replace("test", "t10k"), match[2]), file)
            if not first.name.startswith(file.name[: match.start(2)]):
                raise DataError(f"{first} and {file.name} belong to two data sets. Keep one.")
    parts = ["train", "t10k"] if any(part == "t10k" for part, _ in found) else ["train"]
    for part in parts:
        for kind, rank in [("images", 3), ("labels", 1)]:
            if (part, kind) not in found:
                raise DataError(f"The file {part}-{kind}-idx{rank}-ubyte is missing.")
    return Source(*(_split(found[part, "images"], found[part, "labels"]) for part in parts))


@contextmanager
def _opened(file: Path, rank: int) -> Iterator[tuple[IO[bytes], list[int]]]:
    opener: Any = gzip.open if file.suffix == ".gz" else open
    try:
        with opener(file, "rb") as stream:
            header = stream.read(4 + 4 * rank)
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < 4 + 4 * rank:
                raise DataError(f"{file} is not an IDX file of bytes: it starts with {header!r}.")
            yield stream, np.frombuffer(header[4:], ">u4").tolist()
    except (OSError, EOFError) as error:
        raise DataError(f"Cannot read {file}: {error}") from error


def _split(images: Path, labels: Path) -> Split:
    with _opened(images, 3) as (_, shape), _opened(labels, 1) as (stream, _):
        label_array = np.frombuffer(stream.read(), np.uint8).astype(int)
    check_same_count(shape[0], len(label_array))

    def read(positions: np.ndarray) -> np.ndarray:
        with _opened(images, 3) as (stream, _):
            return read_rows(stream, positions, shape[1:], np.dtype(np.uint8))

    return Split(label_array, read)
