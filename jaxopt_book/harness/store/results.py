"""What a race produces, and its stored form: results.json and history.csv."""

import csv
import dataclasses
import io
import json
import math
import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from jaxopt_book.harness import devices
from jaxopt_book.harness.plan import Plan
from jaxopt_book.harness.store import format_1
from jaxopt_book.harness.store.weights import WeightStore

FORMAT_VERSION = 2
_LIBRARIES = ("jaxopt-book", "jax", "jaxlib", "optax", "flax", "numpy")
_NEEDED_SETTINGS = ["data", "model", "parameters", "optimizers", "task_checksum", "score"]
_NEEDED_SETTINGS += ["higher_is_better", "loss_unit", *(f.name for f in dataclasses.fields(Plan))]


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def software() -> str:
    return f"jaxopt-book {version('jaxopt-book')} on {devices.description()}"


class _Scored:
    """Each entry of `scores` is an attribute too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["scores"][name]
        except KeyError:
            raise AttributeError(f"There is no score {name!r}.") from None


@dataclasses.dataclass
class Record(_Scored):
    """The scores after a step, such as `test_loss`, and training's totals so far.

    `seconds` are the clock's. `evaluations` counts gradients and curvature products alike.
    """

    step: int
    epoch: float
    seconds: float
    evaluations: int
    scores: dict[str, float]


@dataclasses.dataclass
class Run:
    """One optimizer with one seed.

    `choice` has the other settings that tuning chose. `batch_losses` has, by step, the mean loss on
    the batches since the step before it.
    """

    optimizer: str
    seed: int
    learning_rate: float | None
    compile_seconds: float = 0.0
    diverged: bool = False
    records: list[Record] = dataclasses.field(default_factory=list)
    batch_losses: dict[int, float] = dataclasses.field(default_factory=dict)
    choice: dict[str, Any] = dataclasses.field(default_factory=dict)
    software: str = ""

    @property
    def epochs(self) -> list[Record]:
        """The records at the ends of epochs."""
        return [record for record in self.records if record.epoch % 1 == 0]


@dataclasses.dataclass
class Trial(_Scored):
    """One learning rate and choice of other settings, scored on the validation split."""

    optimizer: str
    learning_rate: float | None
    scores: dict[str, float]
    diverged: bool
    choice: dict[str, Any] = dataclasses.field(default_factory=dict)


def history_row(run: Run, record: Record) -> dict[str, Any]:
    who = {"optimizer": run.optimizer, "seed": run.seed, "learning_rate": run.learning_rate}
    cost = {"seconds": record.seconds, "evaluations": record.evaluations}
    return who | {"epoch": record.epoch, "step": record.step} | record.scores | cost


@dataclasses.dataclass
class Results:
    """A race: its settings, where it began, and every trial and run.

    `seconds_an_evaluation` has the optimizers that were timed together, in turns.
    """

    settings: dict[str, Any]
    versions: dict[str, str]
    device: str
    runs: list[Run] = dataclasses.field(default_factory=list)
    trials: list[Trial] = dataclasses.field(default_factory=list)
    seconds_an_evaluation: dict[str, float] = dataclasses.field(default_factory=dict)
    is_finished: bool = False

    def __post_init__(self) -> None:
        self.folder: Path | None = None
        self.weight_store = WeightStore()

    def keep_in(self, folder: Path) -> "Results":
        self.folder, self.weight_store = folder, WeightStore(folder.resolve())
        return self

    def trials_of(self, optimizer: str) -> list[Trial]:
        """Its tuning trials, in the order in which they ran."""
        return [trial for trial in self.trials if trial.optimizer == optimizer]

    def series(self, column: str) -> dict[str, np.ndarray]:
        """By optimizer, a column of `history` as (seeds, records). Diverged runs are left out."""
        series = {
            name: [
                [getattr(one, column) for one in run.records] for run in runs if not run.diverged
            ]
            for name, runs in self.by_optimizer().items()
        }
        return {name: np.array(rows) for name, rows in series.items() if rows}

    def by_optimizer(self) -> dict[str, list[Run]]:
        """The runs of each, by seed."""
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            groups.setdefault(run.optimizer, []).append(run)
        return groups

    def history(self) -> list[dict[str, Any]]:
        """One row a record, ready for `pandas.DataFrame`."""
        return [history_row(run, record) for run in self.runs for record in run.records]

    def seconds(self, optimizer: str, record: Record) -> float:
        """The time of training up to a record: by the turns if it took part, else by the clock."""
        cost = self.seconds_an_evaluation.get(optimizer)
        return cost * record.evaluations if cost else record.seconds

    def weights(self, optimizer: str, seed: int = 0, like: Any = None) -> Any:
        """A run's final variables, as nested dicts of arrays or in the structure of `like`."""
        if not any((run.optimizer, run.seed) == (optimizer, seed) for run in self.runs):
            raise ValueError(
                f"There is no run of {optimizer!r} with seed {seed}. The optimizers are "
                f"{', '.join(self.by_optimizer())}."
            )
        try:
            return self.weight_store.get(optimizer, seed, like)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{error.filename} is missing. It was deleted, or the run is from a release "
                "before 0.6.0, which saved no weights."
            ) from None

    def warn_about_missing_weights(self) -> None:
        """Name the runs whose weights were saved and have since been deleted."""
        missing = [
            f"{run.optimizer} (seed {run.seed})"
            for run in self.runs
            if format_1.saves_weights(run.software)
            and not self.weight_store.contains(run.optimizer, run.seed)
        ]
        if missing:
            warnings.warn(
                f"{self.folder}/weights lacks the weights of {', '.join(missing)}. The scores are "
                "intact. To get the weights again, restore the files or train in a new directory.",
                stacklevel=2,
            )

    def to_csv(self) -> str:
        rows, text = self.history(), io.StringIO()
        left_out = ["evaluations", *([] if self.settings["evaluate_every"] else ["step"])]
        columns = [key for key in (rows[0] if rows else ["optimizer"]) if key not in left_out]
        writer = csv.DictWriter(text, columns, extrasaction="ignore")
        writer.writeheader()
        for row in rows:
            if row["optimizer"].lstrip().startswith(tuple("=+-@")):
                row["optimizer"] = "'" + row["optimizer"]  # Or a spreadsheet runs it as a formula.
            writer.writerow(row)
        return text.getvalue()

    def to_json(self) -> str:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        for run in stored["runs"]:
            run["batch_losses"] = _with_null(run["batch_losses"])
        for scored in [*stored["trials"], *(r for run in stored["runs"] for r in run["records"])]:
            scored["scores"] = _with_null(scored["scores"])
        return json.dumps(stored, indent=1, allow_nan=False) + "\n"


def load_results(folder: str | os.PathLike) -> Results:
    """The results stored in a run folder, of this release or an earlier one."""
    file = Path(folder).expanduser() / "results.json"
    try:
        stored = json.loads(file.read_bytes())
        if (found := stored.pop("format_version")) in (1, FORMAT_VERSION):
            stored = format_1.upgraded_results(stored) if found == 1 else stored
            return _results_from(stored).keep_in(file.parent)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{file} is damaged ({type(error).__name__}: {error}), and was left as it is. "
            "The scores of its finished runs are also in history.csv. Restore the file, or use "
            "another folder."
        ) from error
    raise ValueError(
        f"{file} has format version {found}, and this release reads up to {FORMAT_VERSION}."
    )


def _results_from(stored: Any) -> Results:
    if missing := [key for key in _NEEDED_SETTINGS if key not in stored["settings"]]:
        raise KeyError(missing[0])
    runs = [Run(**run) for run in stored["runs"]]
    for run, fields in zip(runs, stored["runs"]):
        run.records = [Record(**record) for record in fields["records"]]
        run.batch_losses = {int(step): loss for step, loss in _with_nan(run.batch_losses).items()}
    trials = [Trial(**trial) for trial in stored["trials"]]
    scored: Any
    for scored in [*trials, *(record for run in runs for record in run.records)]:
        scored.scores = _with_nan(scored.scores)
    return Results(**stored | {"runs": runs, "trials": trials})


def _with_null(numbers: dict[Any, float]) -> dict[Any, float | None]:
    """JSON has no NaN or infinity."""
    return {key: value if math.isfinite(value) else None for key, value in numbers.items()}


def _with_nan(numbers: dict[Any, Any]) -> dict[Any, float]:
    return {key: math.nan if value is None else value for key, value in numbers.items()}
