"""Everything that decides a race's numbers, as it is recorded and compared on going on."""

import dataclasses
import hashlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxopt_book.harness.advice import described
from jaxopt_book.harness.contenders import Contender
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.plan import Plan
from jaxopt_book.harness.step import Stepper
from jaxopt_book.harness.store.format_1 import UNKNOWN
from jaxopt_book.harness.store.results import Results
from jaxopt_book.harness.tasks.choose import is_known_by_name

# A later command may change these.
_FREE = ["optimizers", "seeds", "target_accuracy", "target_loss", "loss_unit", "note"]
_FREE += ["checksum_versions"]


def describe(
    feed: Feed, plan: Plan, field: list[Contender], stepper: Callable[[Contender, dict], Stepper]
) -> dict[str, Any]:
    """A user's own objects have no name to compare, so the programs that they produce stand in."""
    task, optimizers = feed.task, {}
    for one in field:
        own_step = None if one.definition else stepper(one, one.choices()[0]).lowered.as_text()
        optimizers[one.name] = {
            "definition": one.definition,
            "learning_rate": one.learning_rate,
            "schedule": one.settings["schedule"],
            "advice": described(one.advice),
            "search": one.search,
            "program_checksum": own_step and _checksum(own_step),
        }
    return {
        **task.identity(),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(feed.shapes["params"])),
        "task_checksum": None if is_known_by_name(task) else _checksum(feed.program_text()),
        "score": task.score,
        "higher_is_better": task.higher_is_better,
        "loss_unit": task.loss_unit,
        "optimizers": optimizers,
        **dataclasses.asdict(plan),
    }


def _checksum(program: str) -> str:
    return hashlib.sha256(program.encode()).hexdigest()[:16]


def with_stored_advice(contender: Contender, stored: dict[str, Any]) -> Contender:
    """An optimizer's seeds must all run alike, even if a later release has other defaults."""
    entry = stored.get("optimizers", {}).get(contender.name)
    if entry is None or entry["advice"] == described(contender.advice):
        return contender
    return dataclasses.replace(contender, advice=entry["advice"])


def discard_stale_checksums(stored: Results, versions: dict[str, str]) -> dict[str, Any]:
    """The stored settings, less the program checksums that other library versions computed.

    The same model and optimizer lower to another program after an upgrade.
    """
    settings, optimizers = stored.settings, stored.settings["optimizers"]
    has_checksums = settings["task_checksum"] or any(
        entry["program_checksum"] for entry in optimizers.values()
    )
    if not has_checksums or settings.get("checksum_versions", stored.versions) == versions:
        return settings
    return settings | {
        "checksum_versions": versions,
        "task_checksum": settings["task_checksum"] and UNKNOWN,
        "optimizers": {
            name: entry | {"program_checksum": entry["program_checksum"] and UNKNOWN}
            for name, entry in optimizers.items()
        },
    }


def conflicts(stored: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The differences that keep a race from going on from a stored one."""
    found = list(_differences(stored, new, ""))
    for name, entry in new["optimizers"].items():
        found += _differences(stored["optimizers"].get(name, entry), entry, f"optimizers.{name}.")
    return found


def _differences(stored: dict[str, Any], new: dict[str, Any], within: str) -> Iterator[str]:
    for key in stored | new:
        there, here = stored.get(key, "absent"), new.get(key, "absent")
        if key not in _FREE and there not in (here, UNKNOWN):
            yield f"{within}{key}: {there} there, {here} now"


def merged(stored: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The settings of a stored race that a new one without conflicts extends."""
    optimizers = dict(stored["optimizers"])
    for name, entry in new["optimizers"].items():
        optimizers[name] = optimizers.get(name, {}) | entry
    continued = (entry for name, entry in stored["optimizers"].items() if name in new["optimizers"])
    if UNKNOWN in (stored["task_checksum"], *(entry["program_checksum"] for entry in continued)):
        warnings.warn(
            "This run directory is from an earlier release or from other library versions, so your "
            "own model and optimizers are assumed to be the ones that it began with.",
            stacklevel=2,
        )
    return stored | new | {"optimizers": optimizers, "seeds": max(stored["seeds"], new["seeds"])}
