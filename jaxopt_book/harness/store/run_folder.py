"""The folder that a race writes to, and from which a later command goes on."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxopt_book.harness import devices
from jaxopt_book.harness.report.page import report_files
from jaxopt_book.harness.store import format_1, settings
from jaxopt_book.harness.store.files import file_name, write_whole
from jaxopt_book.harness.store.results import Results, load_results

_OTHER_FILES = ["history.csv", "report.html", "checkpoints", "weights"]
_OTHER_FILES += [f"{name}.png" for name in ("final", "curves", "batches", "cost", "sensitivity")]


class RunFolder:
    """All processes read it, and the first one writes."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()

    def peek(self) -> Results | None:
        return load_results(self.path) if (self.path / "results.json").exists() else None

    @contextlib.contextmanager
    def opened(self, new: Results) -> Iterator[Results]:
        """Hold the folder, and give its results so far, or else the new and empty ones."""
        with contextlib.ExitStack() as stack:
            if devices.is_first_process():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
                except filelock.Timeout:
                    raise FileExistsError(f"Another race is running in {self.path}.") from None
            results = self._stored(new)
            checksum = zlib.crc32(json.dumps(results.settings, sort_keys=True).encode())
            devices.check_processes_agree([checksum, len(results.runs), len(results.trials)])
            if not results.is_finished:
                self._rename_checkpoints_of_format_1()
                self.save(results)
            devices.check_processes_agree([0])  # The others wait until that is done.
            yield results

    def _stored(self, new: Results) -> Results:
        if (stored := self.peek()) is None:
            if taken := [name for name in _OTHER_FILES if (self.path / name).exists()]:
                raise FileExistsError(
                    f"{self.path} already holds {taken[0]}, which is never overwritten. "
                    "Choose another folder."
                )
            return new.keep_in(self.path)
        comparable = settings.discard_stale_checksums(stored, new.versions)
        if conflicts := settings.conflicts(comparable, new.settings):
            raise FileExistsError(
                f"{self.path} holds a run with other settings, and a run is never overwritten. "
                "Repeat its settings to go on with it, or choose another folder.\n  "
                + "\n  ".join(conflicts)
            )
        extended = settings.merged(comparable, new.settings)
        stored.is_finished &= extended == stored.settings
        stored.settings = extended
        return stored

    def _rename_checkpoints_of_format_1(self) -> None:
        """They go by the count of jobs before them, which more optimizers or seeds would change."""
        numbered = [job for job in self.path.glob("checkpoints/job-*") if job.name[4:].isdigit()]
        if not (numbered and devices.is_first_process()):
            return
        stored = json.loads((self.path / "results.json").read_bytes())
        job = format_1.next_job(stored) if stored["format_version"] == 1 else None
        for folder in numbered:
            if job and folder.name == f"job-{len(stored['runs']) + len(stored['trials'])}":
                folder.rename(self.checkpoints_of(*job))
            else:  # Its job is recorded.
                shutil.rmtree(folder)

    def checkpoints_of(self, optimizer: str, kind: str, number: int) -> Path:
        """The folder of an optimizer's "trial" or "seed" of that number."""
        return self.path / "checkpoints" / f"{file_name(optimizer)}-{kind}-{number}"

    def save(self, results: Results) -> None:
        """Record the jobs that are done, and then drop their checkpoints."""
        write_whole(self.path / "results.json", results.to_json().encode())
        write_whole(self.path / "history.csv", results.to_csv().encode())
        if not devices.is_first_process():
            return
        done = [(run.optimizer, "seed", run.seed) for run in results.runs]
        for name in results.settings["optimizers"]:
            done += [(name, "trial", number) for number in range(len(results.trials_of(name)))]
        for job in done:
            shutil.rmtree(self.checkpoints_of(*job), ignore_errors=True)
        with contextlib.suppress(OSError):  # It stays if it holds an unfinished job.
            (self.path / "checkpoints").rmdir()

    def finish(self, results: Results) -> None:
        """Draw the report. The results count as finished only once it is whole."""
        if not devices.is_first_process():
            return
        results.warn_about_missing_weights()
        rebuilt = ["report.html", "history.csv", "final.png", "curves.png"]
        if not (results.is_finished and all((self.path / name).exists() for name in rebuilt)):
            for name, content in report_files(results).items():
                write_whole(self.path / name, content)
            results.is_finished = True
            self.save(results)


@dataclasses.dataclass
class RunsFolder:
    """Where the command line keeps its run folders, named after their data and their settings."""

    path: Path
    prefix: str
    announce: Callable[[Path], Any]

    def choose(self, describe: Callable[[dict[str, Any]], dict[str, Any]]) -> Path:
        """The folder that has most of this race already, or else a new one.

        `describe` gives the race's settings, as they would be after the stored ones.
        """
        shared = {}
        for file in sorted(self.path.glob("*/results.json")):
            if not file.parent.name.startswith(f"{self.prefix}-"):
                continue
            # A damaged one matters only if it is chosen below.
            with contextlib.suppress(ValueError):
                stored = load_results(file.parent)
                new = describe(stored.settings)
                names = new["optimizers"].keys() & stored.settings["optimizers"].keys()
                if names and not settings.conflicts(stored.settings, new):
                    shared[file.parent] = sum(run.optimizer in names for run in stored.runs)
        digest = hashlib.sha256(json.dumps(describe({})).encode()).hexdigest()[:8]
        chosen = max(shared, key=shared.__getitem__, default=self.path / f"{self.prefix}-{digest}")
        self.announce(chosen)
        return chosen
