"""Recognize a data set's format, choose the examples, and load only those."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxopt_book.core.checks import check_choice, check_count
from jaxopt_book.harness.data import archives, cifar, download, idx, text
from jaxopt_book.harness.data.dataset import Dataset, tidy_images, tidy_labels
from jaxopt_book.harness.data.folders import read_folders
from jaxopt_book.harness.data.npz import read_arrays, read_npz
from jaxopt_book.harness.data.sampling import balanced_sample, hold_out
from jaxopt_book.harness.data.source import DataError, Source, Split, visible_entries
from jaxopt_book.harness.data.table import Predict, Table, kind_of_targets, tidy_rows

TEST_FRACTION = 0.2


def load_data(
    data: str | os.PathLike | Mapping[str, np.ndarray] = "digits",
    *,
    train_size: int | None = None,
    test_size: int | None = None,
    image_size: int | None = None,
    predict: Predict | None = None,
) -> Dataset | Table | text.Text:
    """Load images, a table or a text for `compare`.

    Args:
        data: "digits", "cifar10", "fashion-mnist", a path, or a mapping of arrays named x_train,
            y_train, x_test, y_test. Without a test split, a fifth of each class is held out.
        train_size: Size of a seeded, class-balanced sample of the training split. Of a text, the
            number of bytes to take from its start.
        test_size: The same for the test split, which in a text is the end.
        image_size: Side of the square to which image files are resized. By default they get
            their commonest size, shrunk to at most 64 pixels a side.
        predict: Whether the targets of a table are "classes" or "values". By default their
            numbers decide.
    """
    sizes = {"train_size": train_size, "test_size": test_size, "image_size": image_size}
    check_count(**{name: size for name, size in sizes.items() if size is not None})
    if predict is not None:
        check_choice("predict", predict, ("classes", "values"))
    if isinstance(data, Mapping):
        return _load("arrays", read_arrays(data), predict, **sizes)
    if data == "digits":
        return _load("digits", _digits(), predict, **sizes)
    if isinstance(data, str) and data in download.MIRRORS:
        name, path = data, download.download(data)
    else:
        path = Path(data).expanduser()
        name = path.resolve().name
    if path.is_file() and path.suffix.lower() in text.SUFFIXES:
        if image_size or predict:
            raise DataError(f"{path} is a text, so --image-size and --predict do not apply.")
        return text.read_text(path, train_size, test_size)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return _load(name, _recognize(path, Path(scratch), image_size), predict, **sizes)
        except archives.DAMAGED as error:
            raise DataError(f"{path} is damaged or incomplete: {error}") from error


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Source(Split.in_memory(digits.images, digits.target))


def _recognize(path: Path, scratch: Path, image_size: int | None) -> Source:
    if not path.exists():
        raise DataError(f"{path} does not exist, and is not digits, {', '.join(download.MIRRORS)}.")
    if path.is_file():
        if path.suffix.lower() == ".npz":
            return read_npz(path)
        if path.name.lower().endswith(archives.SUFFIXES):
            archives.unpack(path, unpacked := Path(tempfile.mkdtemp(dir=scratch)))
            return _recognize(unpacked, scratch, image_size)
        if not (cifar.NAME.match(path.name) or idx.NAME.search(path.name)):
            raise DataError(f"{path} is not a folder, an archive, .npz, .txt, CIFAR-10 or IDX.")
        path = path.parent
    entries = visible_entries(path)
    files = [entry for entry in entries if entry.is_file()]
    if any(cifar.NAME.match(file.name) for file in files):
        return cifar.read_cifar(files)
    if any(idx.NAME.search(file.name) for file in files):
        return idx.read_idx(files)
    # Downloads come wrapped: one folder, or one packed file, perhaps beside a README.
    inner = [entry for entry in entries if entry.is_dir()] or [
        file for file in files if file.name.lower().endswith((*archives.SUFFIXES, ".npz"))
    ]
    if len(inner) == 1:
        return _recognize(inner[0], scratch, image_size)
    return read_folders(path, image_size)


def _load(
    name: str,
    source: Source,
    predict: Predict | None,
    train_size: int | None,
    test_size: int | None,
    image_size: int | None,
) -> Dataset | Table:
    if predict == "values" and not source.is_table:
        raise DataError(f"Only a table has values to predict, and {name} holds images.")
    has_classes = (
        not source.is_table or (predict or kind_of_targets(source.train.labels)) == "classes"
    )
    train, test = _both_splits(name, source, has_classes)
    train = _sample(train, train_size, "training", has_classes)
    test = _sample(test, test_size, "test", has_classes)
    examples = [split.read(np.arange(len(split.labels))) for split in (train, test)]
    x_train, x_test = (
        tidy_rows("features", *examples) if source.is_table else tidy_images(*examples)
    )
    if image_size is not None and x_train.shape[1:3] != (image_size, image_size):
        raise DataError(
            f"--image-size resizes image files, but {name} holds arrays of "
            f"{'x'.join(map(str, x_train.shape[1:]))}. Leave it out, or resize them first."
        )
    classes = np.unique(train.labels) if has_classes else np.array([])
    if has_classes:
        y_train, y_test = (
            np.searchsorted(classes, s.labels).astype(np.int32) for s in (train, test)
        )
    else:
        y_train, y_test = tidy_rows("values", train.labels, test.labels)
    kind = Table if source.is_table else Dataset
    origins = train.origin, test.origin
    return kind(name, tuple(map(str, classes)), x_train, y_train, x_test, y_test, origins)


def _both_splits(name: str, source: Source, has_classes: bool) -> tuple[Split, Split]:
    train, test = source.train, source.test
    if has_classes:
        train = replace(train, labels=tidy_labels(train.labels))
        test = test and replace(test, labels=tidy_labels(test.labels))
        if len(classes := np.unique(train.labels).tolist()) < 2:
            raise DataError(f"Training needs at least two classes, and {name} has {classes}.")
        if test and (unknown := sorted(set(test.labels.tolist()) - set(classes))):
            raise DataError(f"The test split has classes that the training split lacks: {unknown}.")
    if test is None:
        parts = hold_out(_groups(train, has_classes), TEST_FRACTION)
        train, test = (train.take(part) for part in parts)
        test = replace(test, origin="a fifth, held out")
    if len(test.labels) == 0:
        raise DataError(f"{name} has no test examples, and too few in each class to hold one out.")
    return train, test


def _groups(split: Split, has_classes: bool) -> np.ndarray:
    """What samples are balanced by. Values are all one group."""
    return split.labels if has_classes else np.zeros(len(split.labels))


def _sample(split: Split, size: int | None, kind: str, has_classes: bool) -> Split:
    if size is None:
        return split
    groups = _groups(split, has_classes)
    fewest, most = len(np.unique(groups)), len(groups)
    if not fewest <= size <= most:
        classes = f", in {fewest} classes, and every class needs one" * has_classes
        raise DataError(f"Cannot take {size:,} {kind} examples: there are {most:,}{classes}.")
    return split.take(balanced_sample(groups, size))
