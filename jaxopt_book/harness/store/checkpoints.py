"""The run or trial in progress, saved with Orbax after an evaluation."""

import dataclasses
import functools
import json
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt_book.harness import devices
from jaxopt_book.harness.store import format_1
from jaxopt_book.harness.store.files import on_host
from jaxopt_book.harness.store.results import Record


class Progress(NamedTuple):
    """Everything that the rest of a run depends on."""

    seconds: float
    records: list[Record]
    state: Any


class Checkpoints:
    """One job's checkpoints: `folder/STEP`. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None, every_seconds: float) -> None:
        self.folder, self.every_seconds, self._last_save = folder, every_seconds, time.monotonic()

    def _steps(self) -> list[int]:
        # Orbax writes under another name and renames, so a plain number is a whole checkpoint.
        entries = self.folder.glob("*") if self.folder else []
        return sorted(int(entry.name) for entry in entries if entry.name.isdigit())

    def resume(self, start: Any, optimizer_settings: dict[str, Any]) -> Progress:
        """The latest checkpoint, or else the given starting state."""
        step = max(self._steps(), default=0)
        devices.check_processes_agree([step])
        if not (self.folder and step):
            return Progress(0.0, [], start)
        path = self.folder.resolve() / str(step)
        try:
            stored = _checkpointer().restore(path)
            restore = functools.partial(_filled, stored["state"])
            if "records" in stored:
                state, records = restore(start), json.loads(np.asarray(stored["records"]).tobytes())
            else:
                state, records = format_1.upgraded_checkpoint(
                    stored, restore, start, optimizer_settings
                )
        except Exception as error:  # Orbax and its storage layer raise many kinds.
            raise ValueError(
                f"Cannot resume from the checkpoint {path}: {str(error)[:200]}\nDelete that "
                "folder, and the same command begins this one run again. Finished runs are kept."
            ) from error
        return Progress(float(stored["seconds"]), [Record(**record) for record in records], state)

    def save_if_due(self, step: int, progress: Progress) -> None:
        is_due = time.monotonic() - self._last_save >= self.every_seconds
        if not (self.folder and is_due and devices.is_first_process()):
            return
        leaves = jax.tree.leaves(progress.state)
        records = json.dumps([dataclasses.asdict(record) for record in progress.records])
        stored: dict[str, Any] = {
            "seconds": progress.seconds,
            "records": np.frombuffer(records.encode(), np.uint8),
            "state": {str(n): on_host(leaf) for n, leaf in enumerate(leaves) if leaf.size},
        }
        _check_room(self.folder, sum(array.nbytes for array in stored["state"].values()))
        try:
            _checkpointer().save(self.folder.resolve() / str(step), stored)
        except ValueError as error:  # How Orbax's storage layer reports a failed write.
            raise OSError(f"Could not write a checkpoint in {self.folder}: {error}") from error
        for earlier in self._steps()[:-1]:
            shutil.rmtree(self.folder / str(earlier))
        self._last_save = time.monotonic()


def _filled(arrays: dict[str, Any], target: Any) -> Any:
    """The target with the stored arrays as its leaves."""
    leaves, structure = jax.tree.flatten(target)
    for index, leaf in enumerate(leaves):
        if leaf.size:
            array = np.asarray(arrays.get(str(index)))
            is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            if not is_key and (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
                raise ValueError("It does not fit this model and optimizer.")
            leaves[index] = devices.replicate(array)
            if is_key:
                impl = jax.random.key_impl(leaf)
                leaves[index] = jax.random.wrap_key_data(leaves[index], impl=impl)
    return jax.tree.unflatten(structure, leaves)


def _check_room(folder: Path, needed: int) -> None:
    """Orbax reports a full disk too, but under pages of tracebacks from its threads."""
    folder.mkdir(parents=True, exist_ok=True)
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < needed:  # Some network drives report no size.
        raise OSError(
            f"The disk is full: a checkpoint in {folder} needs {needed / 1e6:.1f} MB, and "
            f"{disk.free / 1e6:.1f} MB is free. Make room, and the same command resumes."
        )


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Takes a second, and short runs never need it.

    # The state is replicated, so each process works alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
