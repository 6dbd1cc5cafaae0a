"""A run or a tuning trial from start to end: steps, scores and checkpoints."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxopt_book.harness.feed import sample_of
from jaxopt_book.harness.plan import Plan
from jaxopt_book.harness.step import Stepper, TrainState, batch_losses, evaluations
from jaxopt_book.harness.store.checkpoints import Checkpoints, Progress
from jaxopt_book.harness.store.results import Record, Run, Trial, software
from jaxopt_book.harness.task import Variables


@dataclasses.dataclass
class Training:
    """One job, with the settings that tuning has chosen or is trying."""

    stepper: Stepper
    plan: Plan
    rate: float | None
    choice: dict
    checkpoints: Checkpoints
    bar: tqdm

    def run(self, seed: int, on_record: Callable[[Run, Record], None]) -> tuple[Run, Variables]:
        """Train on all the training examples. Gives the final variables too."""
        feed, name = self.stepper.feed, self.stepper.contender.name
        run = Run(name, seed, self.rate, choice=self.choice, software=software())
        scored = sample_of(feed.everything) if self.plan.evaluate_every else feed.everything
        for progress in self._stretches(seed, feed.everything):
            state, variables = progress.state, self.stepper.variables(progress.state)
            train = feed.evaluate(variables, feed.train, scored)
            test = feed.evaluate(variables, feed.test)
            scores = {f"train_{key}": value for key, value in train.items()}
            scores |= {f"test_{key}": value for key, value in test.items()}
            step, an_epoch = int(state.step), self.plan.steps_an_epoch(len(feed.everything))
            epoch = step / an_epoch if step % an_epoch else step // an_epoch
            run.records = progress.records
            run.records.append(Record(step, epoch, progress.seconds, evaluations(state), scores))
            on_record(run, run.records[-1])
            self._show("test", test)
            run.diverged = self._has_diverged(train["loss"], state)
            if run.diverged:
                break
        run.compile_seconds, run.batch_losses = self.stepper.compile_seconds, batch_losses(state)
        return run, variables

    def trial(self, fitted: np.ndarray, held_out: np.ndarray) -> Trial:
        """Train on one part of the training examples and score on the other."""
        feed = self.stepper.feed
        for progress in self._stretches(0, fitted):
            if not math.isfinite(progress.state.peak_loss):
                break
        variables = self.stepper.variables(progress.state)
        scores = feed.evaluate(variables, feed.train, held_out)
        self._show("validation", scores)
        fitted_loss = feed.evaluate(variables, feed.train, sample_of(fitted))["loss"]
        diverged = self._has_diverged(fitted_loss, progress.state)
        diverged |= not all(math.isfinite(scores[key]) for key in ("loss", feed.task.score))
        return Trial(self.stepper.contender.name, self.rate, scores, diverged, self.choice)

    def _stretches(self, seed: int, rows: np.ndarray) -> Iterator[Progress]:
        """Train on from the last checkpoint, and pause wherever the model is to be scored."""
        step, feed, total = self.stepper.step, self.stepper.feed, self.plan.total_steps(len(rows))
        start = self.stepper.start(seed, self.rate, total)
        progress = self.checkpoints.resume(start, self.stepper.contender.given)
        done = int(progress.state.step)
        batches = feed.shuffled(rows, seed, done)
        self.bar.reset(total)  # Which leaves compilation out of its rate.
        self.bar.update(done)
        while done < total:
            stop = self.plan.next_stop(done, len(rows))
            began, state = time.perf_counter(), progress.state
            for positions in itertools.islice(batches, stop - done):
                state = step(state, feed.train, positions)
                self.bar.update()
            jax.block_until_ready(state)
            seconds = progress.seconds + time.perf_counter() - began
            done, progress = stop, progress._replace(seconds=seconds, state=state)
            yield progress
            if done < total:
                self.checkpoints.save_if_due(done, progress)

    def _show(self, split: str, scores: dict[str, float]) -> None:
        name = self.stepper.feed.task.score
        self.bar.set_postfix_str(f"{split} {name} {scores[name]:.4g}", refresh=False)

    def _has_diverged(self, loss: float, state: TrainState) -> bool:
        # After a blow-up, dead units can leave the loss finite, at the level of guessing.
        guessing = self.stepper.feed.task.guessing_loss
        blew_up = float(state.peak_loss) > 100 * guessing
        return not math.isfinite(loss) or (blew_up and loss > 0.99 * guessing)
