"""What a step costs, measured so that a machine's drift hits every optimizer alike.

After training, the optimizers take turns of a few steps from a fresh start. Each turn is compared
with the others of its round, and the medians over the rounds are kept. The report's seconds are a
run's gradient evaluations times this cost of one.
"""

import itertools
import time
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from jaxopt_book.harness import devices
from jaxopt_book.harness.step import Stepper, evaluations

# As many as SOAP takes to refresh all its bases once.
_STEPS_A_TURN = 10
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 40
# Timing may take this share of the time of training, or, if more, so many seconds an optimizer.
_SHARE, _SECONDS_EACH = 0.02, 0.2


def seconds_an_evaluation(
    field: Mapping[str, tuple[Stepper, float | None]], total_steps: int, training_seconds: float
) -> dict[str, float]:
    """For each optimizer, given as its compiled step and its learning rate."""
    steps = min(_STEPS_A_TURN, -(-total_steps // 20))
    turns = [_turns(stepper, rate, total_steps, steps) for stepper, rate in field.values()]
    first_round = sum(next(turn)[0] for turn in turns)  # It holds one-off work, and is dropped.
    allowed = max(_SHARE * training_seconds, _SECONDS_EACH * len(turns))
    most = min(_MOST_ROUNDS, total_steps // steps - 1)
    rounds = devices.as_in_first_process(max(_FEWEST_ROUNDS, min(most, int(allowed / first_round))))
    costs = np.array([[np.divide(*next(turn)) for turn in turns] for _ in range(rounds)])
    speeds = np.exp(np.log(costs).mean(1, keepdims=True))
    return dict(zip(field, (np.median(costs / speeds, 0) * np.median(speeds)).tolist()))


def _turns(
    stepper: Stepper, rate: float | None, total_steps: int, steps: int
) -> Iterator[tuple[float, int]]:
    """The seconds and the evaluations of each turn."""
    feed, step, state = stepper.feed, stepper.step, stepper.start(0, rate, total_steps)
    batches = feed.shuffled(feed.everything, 0, 0)
    while True:
        before, turn = evaluations(state), list(itertools.islice(batches, steps))
        began = time.perf_counter()
        for positions in turn:
            state = step(state, feed.train, positions)
        jax.block_until_ready(state)
        yield time.perf_counter() - began, evaluations(state) - before
