"""Predict each next byte of a text."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.harness.data.text import CONTEXT, Text
from jaxopt_book.harness.task import VALIDATION_FRACTION, count_rows
from jaxopt_book.harness.tasks.shipped import ShippedTask
from jaxopt_book.harness.tasks.transformer import Transformer

_MODELS: dict[str, Callable[[], nn.Module]] = {
    "tiny": functools.partial(Transformer, width=8, layers=1, heads=2),
    "small": Transformer,
    "strong": functools.partial(Transformer, width=256, layers=4),
}


class TextTask(ShippedTask):
    """A language model over bytes. An example is 64 bytes, each with the next as its target.

    Args:
        data: A text from `load_data`.
        model: "tiny", "small", "strong", or a linen module from bytes, shaped (batch, 64), to
            logits, shaped (batch, 64, 256).
    """

    score = "loss"
    higher_is_better = False
    loss_unit = "nats a byte"
    # Without a warm-up, Adam trains a transformer badly.
    defaults = {"steps": 600, "batch_size": 32, "schedule": "warmup-linear"}  # noqa: RUF012

    def __init__(self, data: Text, model: nn.Module | str = "small") -> None:
        super().__init__(data, model, _MODELS, 256, (_windows(data.train), _windows(data.test)))

    def batch(self, rows: Any, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        windows = rows.astype(jnp.int32)
        return windows[:, :-1], windows[:, 1:]

    def validation_split(self) -> tuple[np.ndarray, np.ndarray]:
        """The end is held out, as for testing: neighbouring windows are too much alike."""
        rows = np.arange(count_rows(self.train))
        held_out = min(int(VALIDATION_FRACTION * len(rows)), count_rows(self.test))
        return rows[: len(rows) - held_out], rows[len(rows) - held_out :]


def _windows(text: np.ndarray) -> np.ndarray:
    """They overlap by one byte, so that each is a target once."""
    return np.lib.stride_tricks.sliding_window_view(text, CONTEXT + 1)[::CONTEXT].copy()
