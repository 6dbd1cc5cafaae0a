"""A task's data on the devices: the same start and batches for every optimizer, and the scores."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.harness import devices
from jaxopt_book.harness.task import Task, Variables, count_rows

_EVALUATION_BATCH = 128
_SAMPLE = 1000


def batches(order: np.ndarray, size: int) -> np.ndarray:
    """One batch a row, as positions. A short last one is filled up with examples that do not count.

    Those have negative positions: -1 stands for example 0, -2 for example 1, and so on.
    """
    slots = np.arange(-(-len(order) // size) * size).reshape(-1, size)
    positions = order[slots % len(order)].astype(np.int32)
    return np.where(slots < len(order), positions, ~positions)


def sample_of(rows: np.ndarray) -> np.ndarray:
    """A fixed part of the rows, which is enough for a training score."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLE])


class Feed:
    def __init__(self, task: Task, batch_size: int) -> None:
        self.task, self.batch_size = task, batch_size
        self.train, self.test = devices.replicate((task.train, task.test))
        self.everything = np.arange(count_rows(task.train))
        self._init, self._sums = devices.jit(self._variables), devices.jit(self._sums_of_batch)
        self._some_rows = np.zeros(batch_size, np.int32)
        self.shapes = self._init.eval_shape(0, self.train)
        self.score_names = list(self._sums.eval_shape(self.shapes, self.train, self._some_rows))

    def init(self, seed: int) -> Variables:
        return self._init(seed, self.train)

    def _variables(self, seed: int, examples: Any) -> Variables:
        inputs, _ = self._batch(jax.tree.map(lambda rows: rows[:1], examples), None)
        variables = self.task.init(jax.random.key(seed), inputs)
        if not (isinstance(variables, dict) and "params" in variables):
            raise ValueError('init must return a dict with the parameters under "params".')
        return variables

    def _batch(self, rows: Any, key: jax.Array | None) -> tuple[Any, Any]:
        batch = self.task.batch(rows, key)
        if not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise ValueError("The data must be (inputs, targets), or batch must make that pair.")
        return batch[0], batch[1]

    def fetch(self, examples: Any, positions: jax.Array, key: jax.Array | None) -> tuple[Any, Any]:
        """Inside jit: the inputs and targets of a batch."""
        positions = devices.share_out(jnp.maximum(positions, ~positions))
        rows = jax.tree.map(lambda leaf: devices.share_out(leaf[positions]), examples)
        return self._batch(rows, key)

    def outputs(self, variables: Variables, inputs: Any, key: jax.Array | None) -> tuple[Any, dict]:
        """The model's outputs, and all its variables but the parameters."""
        result = self.task.apply(variables, inputs, key)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(
                "apply must return (outputs, {}), with any new statistics in the dict."
            )
        others = {name: value for name, value in variables.items() if name != "params"}
        return result[0], others | dict(result[1])

    def shuffled(self, rows: np.ndarray, seed: int, step: int) -> Iterator[np.ndarray]:
        """The batches from that step on. Each epoch visits every row once."""
        epochs_done, skipped = divmod(step, -(-len(rows) // self.batch_size))
        while True:
            epochs_done += 1
            order = np.random.default_rng([seed, epochs_done]).permutation(rows)
            yield from batches(order, self.batch_size)[skipped:]
            skipped = 0

    def _sums_of_batch(
        self, variables: Variables, examples: Any, positions: jax.Array
    ) -> dict[str, jax.Array]:
        inputs, targets = self.fetch(examples, positions, None)
        outputs, _ = self.outputs(variables, inputs, None)
        scores = {**self.task.metrics(outputs, targets), "loss": self.task.loss(outputs, targets)}
        for name, score in scores.items():
            if jnp.shape(score) != positions.shape:
                raise ValueError(
                    f"{name} must be one number an example, shaped {positions.shape}, but is "
                    f"{jnp.shape(score)}. Check that outputs and targets have the same shape, and "
                    "sum or average over every axis but the first."
                )
        return {name: jnp.where(positions >= 0, score, 0.0).sum() for name, score in scores.items()}

    def evaluate(
        self, variables: Variables, examples: Any, rows: np.ndarray | None = None
    ) -> dict[str, float]:
        """The mean loss and metrics, counting every row once."""
        rows = np.arange(count_rows(examples)) if rows is None else rows
        size = min(count_rows(examples), _EVALUATION_BATCH)
        sums = jax.device_get([self._sums(variables, examples, b) for b in batches(rows, size)])
        names = sorted(self.score_names, key=lambda name: name != "loss")
        return {name: sum(float(batch[name]) for batch in sums) / len(rows) for name in names}

    @functools.cached_property
    def forward_pass(self) -> Any:
        """The model's jaxpr, whose inputs are the leaves of the parameters and then the rest."""

        def forward(params: Any, variables: Variables, examples: Any) -> Any:
            inputs, _ = self._batch(jax.tree.map(lambda rows: rows[:1], examples), None)
            return self.outputs(variables | {"params": params}, inputs, None)[0]

        return jax.make_jaxpr(forward)(self.shapes["params"], self.shapes, self.train)

    def program_text(self) -> str:
        """What the task computes, from its start to its scores in training and in evaluation."""

        def everything(examples: Any, positions: jax.Array, key: jax.Array) -> Any:
            variables = self._variables(0, examples)
            in_training = self.outputs(variables, self.fetch(examples, positions, key)[0], key)
            return in_training, self._sums_of_batch(variables, examples, positions)

        arguments = self.train, self._some_rows, jax.random.key(0)
        return jax.jit(everything).lower(*arguments).as_text()
