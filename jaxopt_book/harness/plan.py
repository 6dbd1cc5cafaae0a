"""How long, how often and with how much tuning every optimizer of a race runs."""

import dataclasses

from jaxopt_book.core.checks import check_count, check_non_negative
from jaxopt_book.harness.task import Task

EXTRA_TRIALS = 4
_EVALUATIONS_IN_STEPS = 10
_MOST_STEPS = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Plan:
    """The arguments of `compare` of the same names. Without tuning, `trials` is 0."""

    epochs: int | None = None
    steps: int | None = None
    evaluate_every: int | None = None
    batch_size: int | None = None
    seeds: int = 1
    trials: int = 0
    extra_trials: int | None = None
    target_accuracy: float | None = None
    target_loss: float | None = None

    def __post_init__(self) -> None:
        counts = ("epochs", "steps", "evaluate_every", "batch_size", "seeds")
        check_count(**{name: n for name in counts if (n := getattr(self, name)) is not None})
        if self.extra_trials:
            check_count(extra_trials=self.extra_trials)
        for one, other in [("epochs", "steps"), ("target_accuracy", "target_loss")]:
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"Give {one} or {other}, not both.")
        if self.target_accuracy is not None and not 0 < self.target_accuracy <= 1:
            raise ValueError(
                f"target_accuracy is a fraction such as 0.6, got {self.target_accuracy}."
            )
        if self.target_loss is not None:
            check_non_negative(target_loss=abs(self.target_loss))

    def for_task(self, task: Task, examples: int) -> "Plan":
        """With the task's defaults filled in, for so many training examples."""
        defaults = Task.defaults | task.defaults
        steps = self.steps or (None if self.epochs else defaults.get("steps"))
        plan = dataclasses.replace(
            self,
            steps=steps,
            epochs=None if steps else self.epochs or defaults["epochs"],
            evaluate_every=self.evaluate_every or (steps and -(-steps // _EVALUATIONS_IN_STEPS)),
            batch_size=min(self.batch_size or defaults["batch_size"], examples),
        )
        if plan.total_steps(examples) > _MOST_STEPS:
            length = f"{steps:,} steps" if steps else f"{plan.epochs:,} epochs"
            raise ValueError(f"{length} are more than the {_MOST_STEPS:,} steps a run can count.")
        return plan

    def steps_an_epoch(self, examples: int) -> int:
        assert self.batch_size
        return -(-examples // self.batch_size)

    def total_steps(self, examples: int) -> int:
        return self.steps or (self.epochs or 0) * self.steps_an_epoch(examples)

    def next_stop(self, step: int, examples: int) -> int:
        """The step after which the model is next scored."""
        every = self.evaluate_every or self.steps_an_epoch(examples)
        return min(step + every, self.total_steps(examples))
