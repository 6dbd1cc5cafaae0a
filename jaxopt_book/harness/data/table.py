"""Rows of features, each with a class or with values to predict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxopt_book.harness.data.dataset import checksum_of, class_sizes, is_one_hot
from jaxopt_book.harness.data.source import DataError

Predict = Literal["classes", "values"]
# Floats with more distinct whole values than this are unlikely to be class labels.
_MAX_FLOAT_CLASSES = 20


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of features ready for `compare`. `load_data` makes one.

    Features are (n, features), in float64. Targets index `classes` or, if there are none, are
    values shaped (n, values). `origins` says where the training and the test rows came from.
    """

    name: str
    classes: tuple[str, ...]
    train_features: np.ndarray
    train_targets: np.ndarray
    test_features: np.ndarray
    test_targets: np.ndarray
    origins: tuple[str, str] = ("", "")

    @property
    def checksum(self) -> str:
        return checksum_of(
            [self.train_features, self.train_targets, self.test_features, self.test_targets]
        )

    def describe(self) -> str:
        """What was read, for a person to check."""
        lines = [repr(self)]
        splits = (self.train_features, self.train_targets), (self.test_features, self.test_targets)
        for name, origin, (features, targets) in zip(("Training", "Test"), self.origins, splits):
            about = class_sizes(self.classes, targets) if self.classes else _span("values", targets)
            lines.append(f"{name} ({origin}): {_span('features', features)}; {about}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        goal = f"{len(self.classes)} classes" if self.classes else "regression"
        return (
            f"{self.name}: {len(self.train_targets):,} training and {len(self.test_targets):,} "
            f"test rows of {self.train_features.shape[1]:,} features, {goal}"
        )


def _span(name: str, array: np.ndarray) -> str:
    return f"{name} from {array.min():.4g} to {array.max():.4g}"


def kind_of_targets(targets: np.ndarray) -> Predict:
    """Whether the targets of a table are classes or values.

    Names, one-hot rows and two distinct whole numbers are classes, and fractions are values. Other
    whole numbers are classes if they count from 0 or 1 without a gap, and are either few or of an
    integer dtype. They are values if they are many floats with gaps, and else could be either.
    """
    if targets.dtype.kind in "USO" or is_one_hot(targets):
        return "classes"
    distinct = np.unique(targets)
    if targets.size > len(targets) or not (np.floor(distinct) == distinct).all():
        return "values"
    is_consecutive = (distinct == distinct[0] + np.arange(len(distinct))).all()
    are_many_floats = targets.dtype.kind == "f" and len(distinct) > _MAX_FLOAT_CLASSES
    if len(distinct) == 2 or (is_consecutive and distinct[0] in (0, 1) and not are_many_floats):
        return "classes"
    if are_many_floats and not is_consecutive:
        return "values"
    raise DataError(
        f"The task is ambiguous: the targets are {len(distinct):,} different integers from "
        f"{distinct[0]:.0f} to {distinct[-1]:.0f}, which could be classes or values. Say which: "
        "--predict classes, or --predict values."
    )


def tidy_rows(name: str, train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features or values of both splits, as finite float64 with one row an example."""
    if train.ndim > 2 or test.ndim > 2:
        raise DataError(
            f"A table needs one row of {name} an example, but for training they are shaped "
            f"{train.shape} and for testing {test.shape}."
        )
    splits = []
    for split, array in [("training", train), ("test", test)]:
        if array.dtype.kind not in "buif":
            raise DataError(f"The {split} {name} must be real numbers, and are {array.dtype}.")
        rows = array.reshape(len(array), -1).astype(float)
        if len(bad := np.argwhere(~np.isfinite(rows))):
            raise DataError(
                f"{len(bad):,} of the {split} {name} are NaN or infinite, the first in column "
                f"{bad[0, 1]}. Fill them in, or leave out their rows."
            )
        splits.append(rows)
    if splits[0].shape[1] != splits[1].shape[1]:
        raise DataError(
            f"Training rows have {splits[0].shape[1]} {name}, but test rows {splits[1].shape[1]}."
        )
    return splits[0], splits[1]
