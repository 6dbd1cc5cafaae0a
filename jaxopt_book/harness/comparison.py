"""`compare`, the way into the harness from Python."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from jaxopt_book.core.checks import check_count, check_non_negative
from jaxopt_book.core.names import BOOK_OPTIMIZERS
from jaxopt_book.harness.contenders import Optimizers, Search
from jaxopt_book.harness.plan import Plan
from jaxopt_book.harness.race import Hooks, Race
from jaxopt_book.harness.store.results import Results
from jaxopt_book.harness.store.run_folder import RunFolder, RunsFolder
from jaxopt_book.harness.tasks.choose import task_for


def compare(
    optimizers: Optimizers = BOOK_OPTIMIZERS,
    data: Any = "digits",
    *,
    model: nn.Module | str | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    evaluate_every: int | None = None,
    batch_size: int | None = None,
    seeds: int = 1,
    learning_rate: float | Mapping[str, float] | None = None,
    schedule: str | None = None,
    augment: bool = False,
    tune: bool = False,
    trials: int = 5,
    extra_trials: int | None = None,
    search: Search | None = None,
    target_accuracy: float | None = None,
    target_loss: float | None = None,
    out: str | os.PathLike | RunsFolder | None = None,
    checkpoint_seconds: float = 10.0,
    progress: bool = True,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> Results:
    """Train one model with each optimizer, from the same weights on the same batches.

    Args:
        optimizers: Names such as "adam", "adam:b1=0.8" or "optax.adamw". Or a mapping from
            labels to names, optax transformations, or functions of `learning_rate` that make one.
        data: A `Task` of your own, what `load_data` returns, or anything that it takes.
        model: "tiny", "small" (the default), "strong", or a linen module that suits the data.
        epochs: Passes over the training examples. The default is 20, or 600 steps for a text.
        steps: The length of a run in steps, in place of `epochs`.
        evaluate_every: Steps between scores. The default is an epoch, or a tenth of `steps`.
        batch_size: Examples a step. The default is 64, or 32 for a text.
        seeds: How many runs an optimizer, with seeds 0, 1, and so on.
        learning_rate: One peak rate for all named optimizers, or rates by label.
        schedule: How their rates change: "linear" (down to 1%), "cosine", "constant", or one of
            those after "warmup-". The default is "linear", or "warmup-linear" for a text.
        augment: Flip and crop the training images at random.
        tune: First choose each learning rate on a tenth of the training examples, held out.
        trials: How many rates each optimizer tries.
        extra_trials: How many more it may try, to enclose and refine the best. The default is 4.
        search: By label, further settings to tune and their values: `{"adam": {"b1": [0.8, 0.9]}}`.
        target_accuracy: The test accuracy, as a fraction, whose time is reported. The default is
            the median of the optimizers' best scores.
        target_loss: A test loss to report the time to, in its place.
        out: A folder for the results, the weights and the report. If it holds a race on the same
            task, only the optimizers and seeds that are missing run.
        checkpoint_seconds: Save after an evaluation if this long has passed since the last save.
        progress: Whether to show progress bars, on a terminal or in a notebook.
        callback: Gets each row of `Results.history` as soon as it is scored.
    """
    check_count(trials=trials)
    check_non_negative(checkpoint_seconds=checkpoint_seconds)
    plan = Plan(
        epochs=epochs,
        steps=steps,
        evaluate_every=evaluate_every,
        batch_size=batch_size,
        seeds=seeds,
        trials=trials if tune else 0,
        extra_trials=extra_trials,
        target_accuracy=target_accuracy,
        target_loss=target_loss,
    )
    race = Race(task_for(data, model, augment), optimizers, plan, learning_rate, schedule, search)
    if isinstance(out, RunsFolder):
        out = out.choose(lambda stored: race.continuing(stored).describe())
    folder = None if out is None else RunFolder(out)
    return race.run(folder, Hooks(checkpoint_seconds, progress, callback))
