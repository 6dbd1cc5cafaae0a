"""Arrays under Keras's names, in an .npz file or a mapping."""

import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from jaxopt_book.harness.data.source import (
    DataError,
    Source,
    Split,
    allocate,
    check_same_count,
    read_rows,
)

# The first of these that is present is the test split.
_HELD_OUT = ("test", "val", "valid", "validation", "dev", "eval")


def read_arrays(arrays: Mapping[str, np.ndarray]) -> Source:
    def read_split(x: str, y: str) -> Split:
        return Split.in_memory(_to_array(x, arrays[x]), _to_array(y, arrays[y]))

    return _source(arrays, read_split)


def _to_array(name: str, values: Any) -> np.ndarray:
    """An array of numbers or strings. pandas gives objects for names and for mixed dtypes."""
    if np.ma.is_masked(values):
        raise DataError(f"{name} has masked values. Fill them in, or leave out their examples.")
    array = np.asarray(values)
    if not array.dtype.hasobject:
        return array
    for index, value in np.ndenumerate(array):
        if not (np.isscalar(value) and value == value):
            raise DataError(
                f"{name}{list(index)} is {value!r}. Fill in missing values, or leave out their "
                "examples."
            )
    return np.array(array.tolist())


def read_npz(path: Path) -> Source:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    return _source(names, lambda x, y: _split(path, f"{x}.npy", f"{y}.npy"))


def _source(names: Iterable[str], split: Callable[[str, str], Split]) -> Source:
    spelled = {name.lower(): name for name in names}
    if {"x", "y"} <= set(spelled) and "x_train" not in spelled:
        spelled |= {"x_train": spelled.pop("x"), "y_train": spelled.pop("y")}
    held_out = [p for p in _HELD_OUT if {f"x_{p}", f"y_{p}"} & set(spelled)]
    parts = ["train", *held_out[:1]]
    if missing := [key for p in parts for key in (f"x_{p}", f"y_{p}") if key not in spelled]:
        raise DataError(
            f"Missing {' and '.join(missing)}; found {', '.join(spelled.values()) or 'nothing'}. "
            "Name the arrays x_train, y_train and, if you have them, x_test, y_test."
        )
    pairs = [(spelled[f"x_{p}"], spelled[f"y_{p}"]) for p in parts]
    used = [name for pair in pairs for name in pair]
    if unused := [name for name in spelled.values() if name not in used]:
        warnings.warn(f"Left out {', '.join(unused)}, and used {', '.join(used)}.", stacklevel=2)
    train, *test = (replace(split(x, y), origin=x) for x, y in pairs)
    if len(train.labels) == 0:
        raise DataError(f"{train.origin} is empty.")
    return Source(train, next(iter(test), None), is_table=train.read(np.arange(1)).ndim <= 2)


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject or not shape:
        raise DataError(
            f"{stream.name} holds pickled objects or a single value. Pickles are never run: "
            "save a plain array of numbers or strings."
        )
    return shape, fortran, dtype


def _split(path: Path, examples: str, labels: str) -> Split:
    with zipfile.ZipFile(path) as archive:
        with archive.open(examples) as stream:
            shape, fortran, dtype = _header(stream)
        with archive.open(labels) as stream:
            check_same_count(shape[0], _header(stream)[0][0])
            stream.seek(0)
            label_array = npy.read_array(stream)

    def read(positions: np.ndarray) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(examples) as stream:
            # Interleaved examples must all fit. Rows of a table are too short to read singly.
            if fortran or len(shape) <= 2:
                allocate(shape, dtype)
                return npy.read_array(stream)[positions]
            _header(stream)
            return read_rows(stream, positions, shape[1:], dtype)

    return Split(label_array, read)
