"""Images and labels in memory, in the one layout that training uses."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

from jaxopt_book.harness.data.source import DataError

# Pixels stay in float64 if float32 would not resolve this fraction of their range.
_MAX_ERROR_OVER_RANGE = 1e-3


@dataclass(frozen=True, repr=False)
class Dataset:
    """Images ready for `compare`. `load_data` makes one.

    Images are (n, height, width, channels), in uint8 or float32, or in float64 if float32 cannot
    hold them. Labels index `classes`. `origins` says where each split came from.
    """

    name: str
    classes: tuple[str, ...]
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    origins: tuple[str, str] = ("", "")

    @functools.cached_property
    def checksum(self) -> str:
        return checksum_of(
            [self.train_images, self.train_labels, self.test_images, self.test_labels]
        )

    def describe(self) -> str:
        """What was read, for a person to check."""
        lines = [repr(self)]
        splits = (self.train_images, self.train_labels), (self.test_images, self.test_labels)
        for name, origin, (images, labels) in zip(("Training", "Test"), self.origins, splits):
            lines.append(
                f"{name}{f' ({origin})' * bool(origin)}: pixels from {images.min():.4g} to "
                f"{images.max():.4g}; {class_sizes(self.classes, labels)}"
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self.train_labels):,} training and {len(self.test_labels):,} test "
            f"images of {'x'.join(map(str, self.train_images.shape[1:]))}, "
            f"{len(self.classes)} classes"
        )


def checksum_of(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()[:16]


def class_sizes(classes: tuple[str, ...], labels: np.ndarray) -> str:
    sizes = [f"{c}: {n:,}" for c, n in zip(classes, np.bincount(labels, minlength=len(classes)))]
    return ", ".join(sizes[:10]) + ", ..." * (len(sizes) > 10)


def is_one_hot(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and bool(np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all())


def tidy_labels(labels: np.ndarray) -> np.ndarray:
    """One integer or name an example, from (n,), (n, 1) or one-hot labels."""
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise DataError(f"Labels must be shaped (n,), (n, 1) or one-hot, got {labels.shape}.")
    if labels.dtype.kind in "SU":
        return _decode_names(labels)
    if not (np.isfinite(labels).all() and (labels == labels.astype(int)).all()):
        raise DataError("Labels must be class names or whole numbers, and some are neither.")
    return labels.astype(int)


def _decode_names(labels: np.ndarray) -> np.ndarray:
    try:
        names = np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
    except UnicodeDecodeError as error:
        raise DataError(f"The label {error.object!r} is not UTF-8 text.") from None
    if len(missing := np.flatnonzero(names == "nan")):  # How NumPy stores NaN among strings.
        raise DataError(f"Label {missing[0]} is NaN. Leave out the examples without a label.")
    return names


def tidy_images(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both splits channels-last, and as bytes if they are bytes however they were scaled."""
    train, test = _channels_last(train), _channels_last(test)
    if train.shape[1:] != test.shape[1:]:
        raise DataError(
            f"Training images are {train.shape[1:]} but test images are {test.shape[1:]}."
        )
    train_bytes, test_bytes = _as_bytes(train), _as_bytes(test)
    if train_bytes is not None and test_bytes is not None:
        return train_bytes, test_bytes
    peaks = [max(float(images.max()), -float(images.min())) for images in (train, test)]
    if not np.isfinite(peaks).all():
        raise DataError("Some pixels are NaN or infinite.")
    if max(peaks) > 30 * min(peaks):
        raise DataError(
            f"Training pixels reach {peaks[0]:g} but test pixels reach {peaks[1]:g}. "
            "Save both on one scale."
        )
    error = np.finfo(np.float32).eps * peaks[0]
    spread = float(train.max()) - float(train.min())
    is_held = error <= _MAX_ERROR_OVER_RANGE * spread and 1e-30 < peaks[0] < 1e30
    dtype = np.float32 if is_held or np.can_cast(train.dtype, np.float32) else np.float64
    return train.astype(dtype, copy=False), test.astype(dtype, copy=False)


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.dtype.kind not in "buif":
        raise DataError(
            "Images must be numbers shaped (n, height, width) or (n, height, width, channels), "
            f"got {images.dtype} shaped {images.shape}."
        )
    _, first, middle, last = images.shape
    if last <= 4 or (first not in (1, 3) and first == middle) or last < min(first, middle):
        return images
    if first in (1, 3) or middle == last or first < min(middle, last):
        return images.transpose(0, 2, 3, 1)
    raise DataError(
        f"In images shaped {images.shape} it is unclear which axis holds the channels. It must be "
        "the first or last of the three, and the shortest unless the images are square."
    )


def _as_bytes(images: np.ndarray) -> np.ndarray | None:
    """The bytes that the pixels stand for, if each is near one and no two values share one."""
    if images.dtype == np.uint8:
        return images
    if not 0 <= images.min() <= images.max() <= 255:
        return None
    scale = np.float32(255 if images.max() <= 1 else 1)
    result, values = np.empty(images.shape, np.uint8), np.zeros(256, images.dtype)
    chunks = [slice(start, start + 256) for start in range(0, len(images), 256)]
    for chunk in chunks:
        levels = images[chunk] * scale
        result[chunk] = rounded = np.rint(levels)
        if np.abs(levels - rounded).max() > 1e-3:
            return None
        values[result[chunk]] = images[chunk]
    return result if all((values[result[c]] == images[c]).all() for c in chunks) else None
