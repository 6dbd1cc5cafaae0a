"""Regression or classification on rows of features."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.preprocessing import StandardScaler

from jaxopt_book.harness.data.sampling import hold_out
from jaxopt_book.harness.data.table import Table
from jaxopt_book.harness.task import VALIDATION_FRACTION, Variables
from jaxopt_book.harness.tasks.shipped import ShippedTask, check_outputs

_WIDTHS = {"tiny": (16,), "small": (128, 128), "strong": (512, 512, 512)}


class MLP(nn.Module):
    """Dense layers with GELU between them."""

    outputs: int
    widths: tuple[int, ...] = _WIDTHS["small"]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths:
            x = nn.gelu(nn.Dense(width)(x))
        return nn.Dense(self.outputs)(x)


class TableTask(ShippedTask):
    """Predict a class or some values from a row of features.

    Features and values are standardized by the training rows. The loss of values is their mean
    squared error on that scale, so predicting the mean gives 1.

    Args:
        data: A table from `load_data`.
        model: "tiny", "small", "strong", or a linen module from rows to logits or values.
    """

    def __init__(self, data: Table, model: nn.Module | str = "small") -> None:
        # In float64, since a feature such as a time stamp varies only in its last digits.
        self._features = StandardScaler().fit(data.train_features)
        self._values = None if data.classes else StandardScaler().fit(data.train_targets)
        width = len(data.classes) or data.train_targets.shape[1]
        models = {size: functools.partial(MLP, width, hidden) for size, hidden in _WIDTHS.items()}
        train, test = (
            (_scaled(self._features, features), _scaled(self._values, targets))
            for features, targets in [
                (data.train_features, data.train_targets),
                (data.test_features, data.test_targets),
            ]
        )
        super().__init__(data, model, models, width, (train, test))
        if self._values:
            self.score, self.higher_is_better, self.guessing_loss = "loss", False, 1.0
            self.loss_unit = "squared error over variance"

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        if not self._values:
            return super().loss(outputs, targets)
        check_outputs(outputs, targets.shape, "values")
        return jnp.mean((outputs - targets) ** 2, 1)

    def metrics(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        if not self._values:
            return super().metrics(outputs, targets)
        scale = self._values.scale_.astype(np.float32)[None]
        return {"absolute_error": jnp.mean(abs(outputs - targets) * scale, 1)}

    def predict(self, variables: Variables, inputs: Any) -> Any:
        """Logits, or values in their own units, for rows of features in theirs."""
        outputs = super().predict(variables, _scaled(self._features, np.asarray(inputs, float)))
        if not self._values:
            return outputs
        return self._values.inverse_transform(np.asarray(outputs, float))

    def validation_split(self) -> tuple[np.ndarray, np.ndarray]:
        if self._values:
            return super().validation_split()
        return hold_out(self.data.train_targets, VALIDATION_FRACTION)

    def identity(self) -> dict[str, Any]:
        # Of the data as it was read: the last bits of the scaled data depend on the processor.
        return super().identity() | {"data_checksum": self.data.checksum}


def _scaled(scaler: StandardScaler | None, rows: np.ndarray) -> np.ndarray:
    return rows if scaler is None else scaler.transform(rows).astype(np.float32)
