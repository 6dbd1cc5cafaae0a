"""What training needs to know about a problem."""

import inspect
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxopt_book.harness.data.dataset import checksum_of
from jaxopt_book.harness.data.sampling import hold_out

Variables = dict[str, Any]
VALIDATION_FRACTION = 0.1


class Task:
    """A model, its data and its loss. Subclass it, write `loss`, and pass it to `compare`.

    The other methods have defaults for a linen module on pairs of inputs and targets. For another
    kind of model, write `init` and `apply` too. Those four, `metrics` and `batch` run under `jit`.

    Args:
        model: A linen module, or None if `init` and `apply` are your own.
        train: A pytree of arrays with one example a row, usually `(inputs, targets)`.
        test: The same for the examples that are only scored.

    Attributes:
        score: "loss" or the name of a metric. Tuning chooses by it.
        higher_is_better: Whether that score is to be high.
        loss_unit: For the labels of figures.
        guessing_loss: The loss of a model that has learned nothing, if that is known. It lets a
            run count as diverged although its loss is finite.
        defaults: The `epochs` or `steps`, `batch_size` and `schedule` that `compare` falls back on.
    """

    score = "loss"
    higher_is_better = False
    loss_unit = ""
    guessing_loss = math.inf
    defaults: dict[str, Any] = {"epochs": 20, "batch_size": 64, "schedule": "linear"}  # noqa: RUF012

    def __init__(self, model: nn.Module | None, train: Any, test: Any) -> None:
        self.model: Any = model
        self.train, self.test = _rows("train", train), _rows("test", test)
        if _row_shapes(self.train) != _row_shapes(self.test):
            raise ValueError(
                f"A training example is shaped {_row_shapes(self.train)}, but a test example "
                f"{_row_shapes(self.test)}."
            )

    def loss(self, outputs: Any, targets: Any) -> jax.Array:
        """One number an example. Gauss-Newton methods need it to be convex in the outputs."""
        raise NotImplementedError(f"{type(self).__name__} needs a method loss(outputs, targets).")

    def metrics(self, outputs: Any, targets: Any) -> dict[str, jax.Array]:
        """Further scores by name, each one number an example. Their means are recorded."""
        return {}

    def batch(self, rows: Any, key: jax.Array | None) -> tuple[Any, Any]:
        """Inputs and targets from some rows of the data. `key` is None except in training."""
        return rows

    def init(self, key: jax.Array, inputs: Any) -> Variables:
        """The variables at the start. Those under "params" are trained."""
        return dict(self.model.init(key, inputs, **self._mode(training=False)))

    def apply(self, variables: Variables, inputs: Any, key: jax.Array | None) -> Any:
        """The outputs, and the new values of the variables other than "params", by collection.

        In training, `key` is for dropout and the like. In evaluation it is None.
        """
        return self.model.apply(
            variables,
            inputs,
            rngs=jax.random.key(0) if key is None else key,
            mutable=[name for name in variables if name != "params"],
            **self._mode(training=key is not None),
        )

    def predict(self, variables: Variables, inputs: Any) -> Any:
        """The outputs of a trained model, such as that of `Results.weights`."""
        return self.apply(variables, inputs, None)[0]

    def validation_split(self) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that tuning trains on, and those that it scores on."""
        return hold_out(np.zeros(count_rows(self.train)), VALIDATION_FRACTION)

    def identity(self) -> dict[str, Any]:
        """What a run folder records of the data and the model, to refuse others."""
        sizes = f"{count_rows(self.train):,} training and {count_rows(self.test):,} test examples"
        return {
            "data": f"{type(self).__name__}: {sizes}",
            "data_checksum": checksum_of(jax.tree.leaves((self.train, self.test))),
            "model": "A model" if self.model is None else type(self.model).__name__,
        }

    def _mode(self, training: bool) -> dict[str, Any]:
        """The flags by which linen models conventionally tell training from evaluation."""
        flags = {"train": training, "training": training, "is_training": training}
        flags |= {"deterministic": not training, "use_running_average": not training}
        accepted = inspect.signature(self.model.__call__).parameters
        return {name: value for name, value in flags.items() if name in accepted}


def count_rows(examples: Any) -> int:
    return len(jax.tree.leaves(examples)[0])


def _rows(name: str, examples: Any) -> Any:
    arrays = jax.tree.map(np.asarray, examples)
    counts = {leaf.shape[:1] for leaf in jax.tree.leaves(arrays)}
    if len(counts) != 1 or counts & {(), (0,)}:
        shapes = [leaf.shape for leaf in jax.tree.leaves(arrays)]
        raise ValueError(
            f"{name} must hold arrays with one example a row, and equally many rows in each. "
            f"Their shapes are {shapes[:10]}."
        )
    return arrays


def _row_shapes(examples: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.shape[1:], examples)
