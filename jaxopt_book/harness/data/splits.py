"""Whether a folder's subfolders are classes or splits, and which split is which.

They are splits if several hold folders of the same names, or one is called train and holds folders.
Names then only say which is for training and which for testing.
"""

import re
import warnings
from collections import Counter
from pathlib import Path

from jaxopt_book.harness.data.source import DataError, visible_entries

_TRAINING, _TEST = "train(ing)?", "test(ing)?"
_HELD_OUT = f"{_TEST}|val(id(ation)?)?|dev|eval(uation)?|holdout"
_SUFFIX = "[ _-]?(set|data|images)?"


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def find_splits(root: Path) -> tuple[Path, Path | None]:
    """The folders that hold the class folders for training and, if there is one, for testing."""
    tops = subfolders(root)
    classes = {top: {folder.name for folder in subfolders(_unwrapped(top))} for top in tops}
    uses = Counter(name for names in classes.values() for name in names)
    training = [top for top in tops if _mentions(top, _TRAINING)]
    is_split = max(uses.values(), default=0) > 1 or any(
        # A folder named train that holds images, and has no test beside it, shows locomotives.
        _is_called(top, _TRAINING) and (classes[top] or any(_is_called(t, _HELD_OUT) for t in tops))
        for top in tops
    )
    if not is_split or (_is_called(root, _TRAINING) and not training):
        return root, None
    if len(training) != 1:
        raise DataError(
            f"{_listed(tops)} in {root} look like splits, not classes, but it is unclear which is "
            "for training. Name that one train. If they are classes, move them all into a folder "
            "named train."
        )
    (train,) = training
    others = [top for top in tops if top != train]
    labelled = [top for top in others if classes[top] & classes[train] or len(classes[top]) > 1]
    candidates = (
        [top for top in labelled if _mentions(top, _TEST)]
        or [top for top in labelled if _mentions(top, _HELD_OUT)]
        or labelled
    )
    if len(candidates) > 1:
        raise DataError(
            f"It is unclear which of {_listed(candidates)} in {root} is for testing. Name one test."
        )
    test = candidates[0] if candidates else None
    if unused := [top for top in others if top != test]:
        testing = f"on {test.name}/" if test else "on a part of it"
        warnings.warn(
            f"Left out {_listed(unused)}: training is on {train.name}/, and testing {testing}.",
            stacklevel=2,
        )
    return _unwrapped(train), test and _unwrapped(test)


def _unwrapped(folder: Path) -> Path:
    """Unpacking often leaves train/train/."""
    return folder / folder.name if subfolders(folder) == [folder / folder.name] else folder


def _is_called(folder: Path, words: str) -> bool:
    return bool(re.fullmatch(f"({words}){_SUFFIX}", folder.name, re.IGNORECASE))


def _mentions(folder: Path, words: str) -> bool:
    return bool(re.search(f"(?<![a-z])({words}){_SUFFIX}(?![a-z])", folder.name, re.IGNORECASE))


def _listed(folders: list[Path]) -> str:
    names = [f"{folder.name}/" for folder in folders]
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
