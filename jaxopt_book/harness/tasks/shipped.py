"""What the shipped tasks have in common: a data set from `load_data`, and models by name."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core.checks import check_choice
from jaxopt_book.harness.task import Task

MODEL_SIZES = ("tiny", "small", "strong")


class ShippedTask(Task):
    """By default a classifier, with the logits on the last axis of the outputs."""

    score = "accuracy"
    higher_is_better = True

    def __init__(
        self,
        data: Any,
        model: nn.Module | str,
        models: Mapping[str, Callable[[], nn.Module]],
        width: int,
        splits: tuple[Any, Any],
    ) -> None:
        """`width` is the number of outputs that the model must have."""
        self.data, self.width, self.guessing_loss = data, width, math.log(width)
        self.has_named_model = isinstance(model, str)
        if isinstance(model, str):
            check_choice("model", model, MODEL_SIZES)
        super().__init__(models[model]() if isinstance(model, str) else model, *splits)

    def loss(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        check_outputs(outputs, (*targets.shape, self.width), "logits")
        logits = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
        return _by_example(optax.softmax_cross_entropy_with_integer_labels(logits, targets))

    def metrics(self, outputs: jax.Array, targets: jax.Array) -> dict[str, jax.Array]:
        is_right = (outputs.argmax(-1) == targets) & jnp.isfinite(outputs).all(-1)
        return {"accuracy": _by_example(is_right.astype(jnp.float32))}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"data": repr(self.data)}


def check_outputs(outputs: Any, shape: tuple[int, ...], kind: str) -> None:
    if (found := getattr(outputs, "shape", type(outputs))) != shape:
        raise ValueError(
            f"The model must return {shape[-1]} {kind} on its last axis, shaped {shape} for this "
            f"batch, but it returned {found}."
        )


def _by_example(scores: jax.Array) -> jax.Array:
    return scores.reshape(len(scores), -1).mean(1)
