"""CIFAR-10 as it is distributed: binary batches, pickled batches or Parquet."""

import io
import pickle
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxopt_book.harness.data.source import DataError, Source, Split, allocate

NAME = re.compile(r"(data_batch_\d|test_batch)(\.bin)?$|(train|test)-\d+-of-\d+\.parquet$")
CLASSES = np.array(
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
)
_PLANES = (3, 32, 32)
_RECORD_BYTES = 1 + 3 * 32 * 32


def read_cifar(files: Iterable[Path]) -> Source:
    batches = sorted(file for file in files if NAME.match(file.name))
    # A folder may hold the same images in two formats.
    batches = [file for file in batches if file.suffix == batches[0].suffix]
    test = [file for file in batches if file.name.startswith("test")]
    train = [file for file in batches if file not in test]
    if not train:
        raise DataError(f"There are no training batches beside {test[0]}.")
    return Source(_split(train), _split(test) if test else None)


def _split(files: list[Path]) -> Split:
    images: list[Any] = []
    labels: list[str] = []
    for file in files:
        reader: Any = {".bin": _binary, ".parquet": _parquet, "": _pickled}[file.suffix]
        try:
            some_images, some_labels = reader(file)
            labels += CLASSES[some_labels].tolist()
            if len(some_images) != len(some_labels):
                raise ValueError(f"it has {len(some_images)} images and {len(some_labels)} labels")
        except Exception as error:  # A damaged pickle can raise anything.
            raise DataError(f"{file} is not a CIFAR-10 batch: {error}") from error
        images += list(some_images)

    def read(positions: np.ndarray) -> np.ndarray:
        result = allocate((len(positions), 32, 32, 3), np.uint8)
        for index, position in enumerate(positions):
            image = images[position]
            result[index] = (
                Image.open(io.BytesIO(image), formats=["PNG"])
                if isinstance(image, bytes)
                else image
            )
        return result

    return Split(np.array(labels), read)


def _from_planes(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(-1, *_PLANES).transpose(0, 2, 3, 1)


def _binary(file: Path) -> tuple[np.ndarray, np.ndarray]:
    records = np.fromfile(file, np.uint8)
    if records.size == 0 or records.size % _RECORD_BYTES:
        raise ValueError(f"its {records.size} bytes are not whole records of {_RECORD_BYTES}")
    rows = records.reshape(-1, _RECORD_BYTES)
    return _from_planes(rows[:, 1:]), rows[:, 0]


def _parquet(file: Path) -> tuple[list[bytes], np.ndarray]:
    from pyarrow import parquet

    table = parquet.read_table(file, columns=["img", "label"])
    return [cell["bytes"] for cell in table["img"].to_pylist()], table["label"].to_numpy()


def _pickled(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with file.open("rb") as stream:
        batch = _InertUnpickler(stream, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
    return _from_planes(batch["data"].pixels()), np.array(batch["labels"], int)


class _Recorded:
    """Stands in for NumPy's classes in a pickle, and only notes what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    def pixels(self) -> np.ndarray:
        if hasattr(self, "state"):
            _, shape, dtype, fortran, raw = self.state
        else:  # Protocol 5
            raw, dtype, shape, order = self.arguments
            fortran = order == "F"
        if dtype.arguments[0] != "u1":
            raise ValueError("its pixels are not bytes")
        pixels = np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, np.uint8)
        return pixels.reshape(shape, order="F" if fortran else "C")


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing that the pickle names, so the pickle cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in (
            "ndarray",
            "dtype",
            "_reconstruct",
            "_frombuffer",
        ):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and pickles are never run")
