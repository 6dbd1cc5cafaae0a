"""One optimizer's training step on one task, compiled once for every rate and seed."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxopt_book as jb
from jaxopt_book.compose.briefing import Briefing
from jaxopt_book.compose.chains import update_with_objective
from jaxopt_book.compose.states import evaluations_between, states_of
from jaxopt_book.harness import devices
from jaxopt_book.harness.contenders import Contender
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.task import Variables
from jaxopt_book.objectives.arguments import Data

_CURVE_POINTS = 200


class TrainState(NamedTuple):
    """Checkpoints hold its leaves in this order."""

    params: optax.Params
    collections: dict[str, Any]
    opt_state: optax.OptState
    # Values, not constants, so that one compilation serves every trial and seed.
    learning_rate: jax.Array
    seed: jax.Array
    total_steps: jax.Array
    step: jax.Array
    evaluations: jax.Array
    peak_loss: jax.Array
    # For equal stretches of the run, the sum of the batches' losses and their number.
    loss_sums: Any


class Stepper:
    def __init__(self, feed: Feed, contender: Contender) -> None:
        """Traces the step, so that an optimizer that cannot run says so before any training."""
        self.feed, self.contender = feed, contender
        self._start, self._theta = devices.jit(self._start_from), devices.jit(jb.eval_params)
        began = time.perf_counter()
        try:
            state = jax.eval_shape(lambda: self.start(0, contender.learning_rate, 1))
            # A step at a time, not a scan: stock convolutions are ten times slower inside a loop.
            self.lowered = devices.jit(self._step, donate_argnums=0).lower(
                state, feed.train, np.zeros(feed.batch_size, np.int32)
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"{contender.name} cannot run on this model: {error}") from error
        self.compile_seconds = time.perf_counter() - began

    @functools.cached_property
    def step(self) -> Callable[[TrainState, Any, np.ndarray], TrainState]:
        """From a state, the training examples and a batch's positions, to the next state."""
        began = time.perf_counter()
        compiled = self.lowered.compile()
        self.compile_seconds += time.perf_counter() - began
        return compiled

    def start(self, seed: int, learning_rate: float | None, total_steps: int) -> TrainState:
        numbers = np.float32(learning_rate or 0), np.int32(seed), np.int32(total_steps)
        return self._start(self.feed.init(seed), *numbers)

    def variables(self, state: TrainState) -> Variables:
        """Those to score and to save."""
        return {"params": self._theta(state.params, state.opt_state), **state.collections}

    def _start_from(
        self, variables: Variables, rate: jax.Array, seed: jax.Array, total_steps: jax.Array
    ) -> TrainState:
        collections = dict(variables)
        params = collections.pop("params")
        return TrainState(
            params,
            collections,
            opt_state=self.contender.make(self.feed, rate, total_steps).init(params),
            learning_rate=rate,
            seed=seed,
            total_steps=total_steps,
            step=jnp.int32(0),
            evaluations=jnp.int32(0),
            peak_loss=jnp.float32(0),
            loss_sums=jnp.zeros((_CURVE_POINTS, 2), jnp.float32),
        )

    def _step(self, state: TrainState, examples: Any, positions: jax.Array) -> TrainState:
        # Augmentation and dropout are drawn once, so that a search sees one fixed function.
        batch_key, model_key = jax.random.split(
            jax.random.fold_in(jax.random.key(state.seed), state.step)
        )
        inputs, targets = self.feed.fetch(examples, positions, batch_key)
        weights = (positions >= 0).astype(jnp.float32)
        objective = jb.Composite(
            lambda params: self.feed.outputs(
                {"params": params, **state.collections}, inputs, model_key
            ),
            lambda outputs: jnp.average(self.feed.task.loss(outputs, targets), weights=weights),
            has_aux=True,
        ).traced(state.params, Data.of())
        (value, collections), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        updates, opt_state = update_with_objective(
            self.contender.make(self.feed, state.learning_rate, state.total_steps),
            Briefing(objective, state.params),
            grads,
            state.opt_state,
            value=value,
            grad=grads,
        )
        loss, point = value.astype(jnp.float32), state.step // _stretch(state.total_steps)
        return state._replace(
            params=optax.apply_updates(state.params, updates),
            collections=collections,
            opt_state=opt_state,
            step=state.step + 1,
            evaluations=state.evaluations + 1 + evaluations_between(state.opt_state, opt_state),
            peak_loss=jnp.maximum(state.peak_loss, loss),
            loss_sums=state.loss_sums.at[point].add(jnp.stack([loss, jnp.ones_like(loss)])),
        )


def _stretch(total_steps: Any) -> Any:
    """How many steps one point of the curve of batch losses averages."""
    return -(-total_steps // _CURVE_POINTS)


def batch_losses(state: TrainState) -> dict[int, float]:
    """The mean loss on the batches of each stretch so far, by the step that ends it."""
    stretch, done = _stretch(int(state.total_steps)), int(state.step)
    return {
        min((point + 1) * stretch, done): total / count
        for point, (total, count) in enumerate(np.asarray(state.loss_sums).tolist())
        if count
    }


def evaluations(state: TrainState) -> int:
    """Gradients and curvature products so far."""
    methods = states_of(jb.parts.MethodState, state.opt_state)
    return int(state.evaluations) + sum(int(method.products) for method in methods)
