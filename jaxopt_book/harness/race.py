"""Run whatever is missing of a race: each optimizer's trials, then its seeds, then the timing."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any

from tqdm.auto import tqdm

from jaxopt_book.core.checks import check_choice
from jaxopt_book.harness import devices, timing, tuning
from jaxopt_book.harness.advice import described
from jaxopt_book.harness.contenders import Contender, Optimizers, Search, contenders
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.plan import EXTRA_TRIALS, Plan
from jaxopt_book.harness.step import Stepper
from jaxopt_book.harness.store import settings
from jaxopt_book.harness.store.checkpoints import Checkpoints
from jaxopt_book.harness.store.results import Record, Results, Run, history_row, versions
from jaxopt_book.harness.store.run_folder import RunFolder
from jaxopt_book.harness.task import Task, count_rows
from jaxopt_book.harness.training import Training


@dataclasses.dataclass(frozen=True)
class Hooks:
    """The arguments of `compare` that change no result."""

    checkpoint_seconds: float = 10.0
    progress: bool = True
    callback: Callable[[dict[str, Any]], Any] | None = None


class Race:
    """A task, the optimizers and a plan, checked against each other."""

    def __init__(
        self,
        task: Task,
        optimizers: Optimizers,
        plan: Plan,
        learning_rate: Any = None,
        schedule: str | None = None,
        search: Search | None = None,
    ) -> None:
        schedule = schedule or (Task.defaults | task.defaults)["schedule"]
        self.field = contenders(optimizers, learning_rate, schedule, search)
        self.plan = plan.for_task(task, count_rows(task.train))
        self.feed = Feed(task, self.plan.batch_size or 0)
        self.split = task.validation_split()
        self._steppers: dict[str, Stepper] = {}
        check_choice("score", task.score, self.feed.score_names)
        if plan.target_accuracy and "accuracy" not in self.feed.score_names:
            raise ValueError("This task has no accuracy. Give target_loss.")
        if plan.trials and len(self.split[1]) == 0:
            raise ValueError("Tuning needs more training examples, to hold some of them out.")
        if not plan.trials and (searching := [one.name for one in self.field if one.search]):
            raise ValueError(f"{searching[0]} has several values to try, which needs --tune.")

    def continuing(self, stored: dict[str, Any]) -> "Race":
        """This race with the defaults that were in force when a stored one began."""
        race = copy.copy(self)
        race.field = [settings.with_stored_advice(one, stored) for one in self.field]
        extra_trials = self.plan.extra_trials
        if extra_trials is None:
            extra_trials = stored.get("extra_trials", EXTRA_TRIALS)
        race.plan = dataclasses.replace(
            self.plan, extra_trials=extra_trials if self.plan.trials else 0
        )
        return race

    def describe(self) -> dict[str, Any]:
        return settings.describe(self.feed, self.plan, self.field, self._stepper)

    def run(self, folder: RunFolder | None, hooks: Hooks) -> Results:
        stored = folder.peek() if folder else None
        return self.continuing(stored.settings if stored else {})._run(stored, folder, hooks)

    def _run(self, stored: Results | None, folder: RunFolder | None, hooks: Hooks) -> Results:
        done = stored.by_optimizer() if stored else {}
        for contender in self.field:  # An optimizer that cannot run says so before any other does.
            for choice in [] if contender.name in done else contender.choices():
                self._stepper(contender, choice)
        new = Results(self.describe(), versions(), devices.description())
        with folder.opened(new) if folder else contextlib.nullcontext(new) as results:
            save = folder.save if folder else lambda _: None
            for contender in self.field:
                for _ in self._jobs(contender, results, folder, hooks):
                    results.is_finished = False
                    save(results)
            if not results.is_finished:
                self._time(results)
            if folder:
                folder.finish(results)
            results.is_finished = True
        return results

    def _stepper(self, contender: Contender, choice: dict[str, Any]) -> Stepper:
        key = json.dumps([contender.name, choice, described(contender.advice)])
        if key not in self._steppers:
            self._steppers[key] = Stepper(self.feed, contender.with_settings(choice))
        return self._steppers[key]

    def _jobs(
        self, contender: Contender, results: Results, folder: RunFolder | None, hooks: Hooks
    ) -> Iterator[None]:
        """Do the optimizer's missing trials and runs, and pause after recording each."""
        name = contender.name

        @contextlib.contextmanager
        def training(label: str, rate: float | None, choice: dict, *job: Any) -> Iterator[Training]:
            place = folder.checkpoints_of(name, *job) if folder else None
            checkpoints = Checkpoints(place, hooks.checkpoint_seconds)
            # With None, tqdm draws a bar on a terminal or in a notebook, but not into a file.
            hidden = None if hooks.progress and devices.is_first_process() else True
            stepper = self._stepper(contender, choice)
            with tqdm(desc=label, unit="step", mininterval=1, disable=hidden) as bar:
                yield Training(stepper, self.plan, rate, choice, checkpoints, bar)

        def on_record(run: Run, record: Record) -> None:
            if hooks.callback and devices.is_first_process():
                hooks.callback(history_row(run, record))

        while trial := tuning.next_trial(contender, results.trials_of(name), results.settings):
            rate, choice = trial
            tried = [f"rate {rate:g}"] if rate else []
            label = ", ".join([name, *tried, *(f"{key}={value}" for key, value in choice.items())])
            with training(label, rate, choice, "trial", len(results.trials_of(name))) as job:
                results.trials.append(job.trial(*self.split))
            yield
        rate, choice = contender.learning_rate, {}
        if trials := results.trials_of(name):
            chosen = tuning.best(trials, results.settings)
            rate, choice = chosen.learning_rate, chosen.choice
        for seed in range(len(results.by_optimizer().get(name, ())), self.plan.seeds):
            label = name if self.plan.seeds == 1 else f"{name}, seed {seed}"
            with training(label, rate, choice, "seed", seed) as job:
                run, variables = job.run(seed, on_record)
            results.weight_store.put(name, seed, variables)
            results.runs.append(run)
            yield

    def _time(self, results: Results) -> None:
        """Time the optimizers together, unless they all have been."""
        survivors = {run.optimizer: run for run in results.runs if not run.diverged}
        field = [one for one in self.field if one.name in survivors]
        if len(field) < 2 or all(one.name in results.seconds_an_evaluation for one in field):
            return
        runs = [survivors[one.name] for one in field]
        results.seconds_an_evaluation = timing.seconds_an_evaluation(
            {
                one.name: (self._stepper(one, run.choice), run.learning_rate)
                for one, run in zip(field, runs)
            },
            self.plan.total_steps(len(self.feed.everything)),
            sum(run.records[-1].seconds for run in results.runs),
        )
