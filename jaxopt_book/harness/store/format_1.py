"""Read the run folders of format 1, which releases up to 0.5.0 wrote: images, in whole epochs."""

import re
from collections.abc import Callable
from typing import Any

import jaxopt_book as jb
from jaxopt_book.first_order.soap_upgrade import SAVED_MAX_DIM
from jaxopt_book.harness.advice import ADVICE

# Stands for the checksum of a program that this release would not produce again.
UNKNOWN = "unknown"
_SOAP_BEFORE_0_5 = {"b1": 0.9, "b2": 0.99, "refresh_every": 20, "nesterov": False}
_SCORES = ("train_loss", "train_accuracy", "test_loss", "test_accuracy")


def upgraded_results(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of results.json in format 2."""
    settings, release = dict(stored["settings"]), stored["versions"]["jaxopt-book"]
    is_finished = next_job(stored) is None
    entries = {name: settings["optimizers"][name] for name in settings.pop("order")}
    has_own_objects = any("program_checksum" in entry for entry in entries.values())
    settings |= {
        "optimizers": {name: _optimizer(entry, release) for name, entry in entries.items()},
        "task_checksum": UNKNOWN if has_own_objects else None,
        "score": "accuracy",
        "higher_is_better": True,
        "loss_unit": "",
        "steps": None,
        "evaluate_every": None,
        "extra_trials": 0,
        "target_loss": None,
    }
    images = int(re.findall(r": ([\d,]+) training", settings["data"])[-1].replace(",", ""))
    steps_an_epoch = -(-images // settings["batch_size"])
    software = f"jaxopt-book {release} on {stored['device']}"
    runs = [run | {"software": software, "batch_losses": {}} for run in stored["runs"]]
    for run in runs:
        run["records"] = [record(epoch, steps_an_epoch) for epoch in run.pop("epochs")]
    trials = [dict(trial) for trial in stored["trials"]]
    for trial in trials:
        trial["scores"] = {key: trial.pop(key) for key in ("loss", "accuracy")}
    changed = {"settings": settings, "runs": runs, "trials": trials, "is_finished": is_finished}
    return stored | changed


def record(epoch: dict[str, Any], steps_an_epoch: int) -> dict[str, Any]:
    totals = {key: epoch[key] for key in ("epoch", "seconds", "evaluations")}
    scores = {key: epoch[key] for key in _SCORES}
    return totals | {"step": epoch["epoch"] * steps_an_epoch, "scores": scores}


def saves_weights(software: str) -> bool:
    """Whether the release that `Run.software` names wrote the weights of its runs."""
    return not re.match(r"jaxopt-book 0\.[0-5]\.", software)


def _optimizer(entry: dict[str, Any], release: str) -> dict[str, Any]:
    function = (entry["definition"] or "").split(":")[0].strip()
    is_old_soap = function == "soap" and tuple(map(int, release.split(".")[:2])) < (0, 5)
    entry = entry | {
        "advice": _SOAP_BEFORE_0_5 if is_old_soap else {},
        "search": {},
        "program_checksum": None if entry["definition"] else UNKNOWN,
    }
    if is_old_soap or function.rpartition(".")[2] in ADVICE:
        entry["note"] = f"has the defaults of release {release}"
    return entry


def next_job(stored: dict[str, Any]) -> tuple[str, str, int] | None:
    """Whose trial or seed comes next, and its number. None if the race is over."""
    settings = stored["settings"]
    for name in settings["order"]:
        trials, runs = (
            sum(job["optimizer"] == name for job in stored[kind]) for kind in ("trials", "runs")
        )
        if settings["optimizers"][name]["learning_rate"] and trials < settings["trials"]:
            return name, "trial", trials
        if runs < settings["seeds"]:
            return name, "seed", runs
    return None


def upgraded_checkpoint(
    stored: dict[str, Any], restore: Callable, start: Any, settings: dict[str, Any]
) -> tuple[Any, list[dict[str, Any]]]:
    """The state and the records. `restore` fills a state with the checkpoint's arrays."""
    state = start._replace(loss_sums=None)
    if "states_version" in stored:
        state = restore(state)
    else:  # From before release 0.5.0
        max_dim = settings.get("max_dim", SAVED_MAX_DIM)
        state = jb.upgrade_soap_state(restore, state, state.params, saved_max_dim=max_dim)
    epochs = [stored["scores"][str(n)] for n in range(len(stored.get("scores", ())))]
    records = [record(epoch, int(state.step) // len(epochs)) for epoch in epochs]
    return state._replace(loss_sums=start.loss_sums), records
