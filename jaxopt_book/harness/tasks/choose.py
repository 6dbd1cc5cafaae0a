"""The task that goes with a data set."""

from typing import Any

import flax.linen as nn

from jaxopt_book.harness.data.dataset import Dataset
from jaxopt_book.harness.data.load import load_data
from jaxopt_book.harness.data.table import Table
from jaxopt_book.harness.data.text import Text
from jaxopt_book.harness.task import Task
from jaxopt_book.harness.tasks.images import ImageTask
from jaxopt_book.harness.tasks.table import TableTask
from jaxopt_book.harness.tasks.text import TextTask


def task_for(data: Any, model: nn.Module | str | None, augment: bool) -> Task:
    """`data` is a task, a data set, or anything that `load_data` takes."""
    if isinstance(data, Task):
        if model is not None or augment:
            raise ValueError(
                "A Task brings its own model and batches. Leave out model and augment."
            )
        return data
    if not isinstance(data, Dataset | Table | Text):
        data = load_data(data)
    model = "small" if model is None else model
    if isinstance(data, Dataset):
        return ImageTask(data, model, augment)
    if augment:
        raise ValueError(f"Only images can be augmented, and this is {data!r}.")
    return TextTask(data, model) if isinstance(data, Text) else TableTask(data, model)


def is_known_by_name(task: Task) -> bool:
    """Whether no code of the user's decides the task's numbers."""
    is_shipped = type(task) in (ImageTask, TableTask, TextTask)
    return is_shipped and task.has_named_model  # type: ignore[attr-defined]
