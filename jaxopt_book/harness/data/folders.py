"""A folder of class folders of images, with or without train/ and test/."""

import functools
import math
import os
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from jaxopt_book.harness.data.pixels import read_pixels, read_size
from jaxopt_book.harness.data.source import DataError, Source, Split, allocate, visible_entries
from jaxopt_book.harness.data.splits import find_splits

LONGEST_DEFAULT_SIDE = 64
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_IMAGES_PROBED = 1000
_THREADED_FROM_PIXELS, _MOST_THREADS = 128**2, 8


def read_folders(root: Path, image_size: int | None) -> Source:
    train, test = find_splits(root)
    listings = [_list_classes(folder) for folder in (train, test) if folder]
    size = (image_size, image_size) if image_size else _default_size(listings[0][0])
    splits = [Split(labels, functools.partial(_decode, files, size)) for files, labels in listings]
    origins = [f"{folder.name}/" for folder in (train, test) if folder]
    return Source(*(replace(split, origin=name) for split, name in zip(splits, origins)))


def _list_classes(root: Path) -> tuple[list[Path], np.ndarray]:
    suffixes = {end for end, kind in Image.registered_extensions().items() if kind in _FORMATS}
    files: list[Path] = []
    labels: list[str] = []
    skipped: list[Path] = []
    loose: list[Path] = []
    for folder in visible_entries(root):
        if not folder.is_dir():
            loose += [folder] * (folder.suffix.lower() in suffixes)
            continue
        before = len(files)
        for file in _files_under(folder):
            (files if file.suffix.lower() in suffixes else skipped).append(file)
        if len(files) == before:
            raise DataError(
                f"The class folder {folder} has no images ({', '.join(_FORMATS)}). "
                "Add some, or remove the folder."
            )
        # macOS stores accents decomposed, and other systems composed.
        labels += [unicodedata.normalize("NFC", folder.name)] * (len(files) - before)
    if loose and not files:
        raise DataError(
            f"{root} holds images but no folders, so they are all of one class. Training needs "
            "at least two classes, each in a folder of its own."
        )
    if loose:
        warnings.warn(
            f"Left out {len(loose)} images that are in no class folder, such as {loose[0]}.",
            stacklevel=2,
        )
    if not files:
        raise DataError(
            f"{root} has no class folders. Expected one folder of images a class, an .npz file, "
            "or the CIFAR-10 or IDX files."
        )
    if skipped:
        warnings.warn(
            f"Left out {len(skipped)} files that are not {', '.join(_FORMATS)} images, "
            f"such as {skipped[0]}.",
            stacklevel=2,
        )
    return files, np.array(labels)


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in visible_entries(folder):
        yield from _files_under(entry) if entry.is_dir() else [entry]


def _commonest_size(files: list[Path], probes: int) -> tuple[int, int]:
    """The commonest (width, height) among so many of the files."""
    return Counter(map(read_size, files[:: -(-len(files) // probes)])).most_common(1)[0][0]


def _default_size(files: list[Path]) -> tuple[int, int]:
    width, height = _commonest_size(files, _IMAGES_PROBED)
    shrink = min(1, LONGEST_DEFAULT_SIDE / max(width, height))
    return max(1, round(width * shrink)), max(1, round(height * shrink))


def _decode(files: list[Path], size: tuple[int, int], positions: np.ndarray) -> np.ndarray:
    """As bytes, or as floats if any image has more than 8 bits."""
    images = allocate((len(positions), size[1], size[0], 3), np.uint8)
    chosen = [files[position] for position in positions]
    deep: dict[int, np.ndarray] = {}

    def read(index: int) -> None:
        pixels = read_pixels(chosen[index], size)
        (images if pixels.dtype == np.uint8 else deep)[index] = pixels

    # Small images are mostly Python's work, which threads only slow down.
    is_large = math.prod(_commonest_size(chosen, 10)) >= _THREADED_FROM_PIXELS
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list((pool.map if is_large else map)(read, range(len(chosen))))
    if not deep:
        return images
    floats = allocate(images.shape, np.float32)
    for index, image in enumerate(images):
        floats[index] = deep.get(index, image)
    return floats
