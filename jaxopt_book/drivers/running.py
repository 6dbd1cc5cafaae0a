"""Two ways to take a run to its end: from Python, which can be interrupted, or under a trace."""

import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core import trees
from jaxopt_book.core.batching import call_sequentially_under_vmap
from jaxopt_book.core.memory_limit import DEFAULT_GB, check_memory
from jaxopt_book.core.status import RunStatus
from jaxopt_book.drivers.history import History, gigabytes
from jaxopt_book.drivers.loop import Run, Task, advance, begin, judgement
from jaxopt_book.drivers.programs import programs_for
from jaxopt_book.drivers.verdict import Verdict, no_verdict

MOST_STEPS = 2**31 - 1
# Python can take a Ctrl-C only between calls, so each call is sized to last about this long.
_STRETCH_SECONDS = 0.25
# The first call says little about the cost of a step, so calls grow by at most this factor.
_FASTEST_GROWTH = 64
# A history is filled up to `max_steps` only while it is this small. So is the ring that records it.
_SMALL_HISTORY_GB = 0.1
_HISTORY_COPIES = 2


class Reporting(NamedTuple):
    """`recorded_steps` is None without a history, and `print_every` 0 without progress."""

    recorded_steps: int | None
    print_every: int


class Ending(NamedTuple):
    run: Run
    verdict: Verdict
    converged: jax.Array
    history: History | None


def _print_line(steps: Any, status: Any, value: Any, grad_norm: Any, is_due: Any = True) -> None:
    if is_due:
        ending = f"  {RunStatus(int(status)).name}" if status != RunStatus.RUNNING else ""
        print(f"step {steps:>6}  loss {float(value):<14.8g} gradient {grad_norm:.2e}{ending}")


def _next_line(steps: Any, print_every: int) -> Any:
    """How many steps it is to the next line of progress."""
    return print_every - steps % print_every


def run_from_python(task: Task, reporting: Reporting) -> Ending:
    """Call the compiled loop for a stretch at a time."""
    recorded_steps, print_every = reporting
    programs = programs_for(task)
    run, steps, stretch = programs.begin(task), 0, 1
    recorder = None if recorded_steps is None else _Recorder(run.entry, recorded_steps)
    while True:
        allowed = min(stretch, MOST_STEPS - steps, recorder.capacity if recorder else MOST_STEPS)
        until = steps + min(allowed, _next_line(steps, print_every) if print_every else allowed)
        began, before = time.perf_counter(), steps
        run, ring = programs.advance(task, run, np.int32(until), recorder and recorder.ring)
        steps = int(run.steps)
        seconds_a_step = (time.perf_counter() - began) / max(steps - before, 1)
        stretch = int(np.clip(_STRETCH_SECONDS / seconds_a_step, 1, _FASTEST_GROWTH * stretch))
        if recorder:
            recorder.read(ring, before, steps)
        if run.wants_verdict:
            found = programs.judge(task, run)
            run = found.applied_to(run)
        status = int(run.status)
        has_ended = status != RunStatus.RUNNING
        if print_every and (has_ended or (steps > before and steps % print_every == 0)):
            _print_line(steps, status, run.point.value, float(run.point.grad_norm))
        if has_ended:
            history = recorder.history() if recorder else None
            return Ending(run, found.verdict, found.converged, history)


class _Recorder:
    """Collects a history on the host, so that it takes memory only for the steps that happen."""

    def __init__(self, first: History, recorded_steps: int) -> None:
        fitting = int(_SMALL_HISTORY_GB / gigabytes(first))
        self.capacity = max(min(recorded_steps, fitting), 1)
        self.length = recorded_steps + 1 if recorded_steps < fitting else 0
        self.pieces = [jax.tree.map(lambda leaf: np.array(leaf)[None], first)]
        self.ring = jax.tree.map(lambda row: np.repeat(row, self.capacity, 0), self.pieces[0])

    def read(self, ring: Any, before: int, steps: int) -> None:
        self.ring, index = ring, np.arange(before + 1, steps + 1) % self.capacity
        self.pieces.append(jax.tree.map(lambda rows: np.asarray(rows)[index], ring))

    def history(self) -> History:
        def joined(*pieces: np.ndarray) -> jax.Array:
            rows = np.concatenate(pieces)
            padding = [(0, max(self.length - len(rows), 0))] + [(0, 0)] * (rows.ndim - 1)
            return jax.device_put(np.pad(rows, padding, "edge") if self.length else rows)

        return jax.tree.map(joined, *self.pieces)


def run_traced(task: Task, reporting: Reporting) -> Ending:
    """The whole run as one loop, for jit, vmap and grad."""
    ending = call_sequentially_under_vmap(lambda: _whole_run(task, reporting))
    if task.gtol is None:
        return ending
    # The check decides nothing here. As a call of its own, jit drops it if it is unread.
    check = call_sequentially_under_vmap(lambda: judgement(task, ending.run).verdict)
    return ending._replace(verdict=check)


def _whole_run(task: Task, reporting: Reporting) -> Ending:
    recorded_steps, print_every = reporting
    run = begin(task)
    rows = None if recorded_steps is None else _empty_history(run, recorded_steps)

    def is_unfinished(carry: tuple) -> jax.Array:
        return (carry[0].status == RunStatus.RUNNING) | carry[0].wants_verdict

    def judged(run: Run) -> tuple[Run, Verdict]:
        found = judgement(task, run)
        return found.applied_to(run), found.verdict

    def stretch(carry: tuple) -> tuple:
        (run, verdict, rows), until = carry, MOST_STEPS
        if print_every:
            room = jnp.minimum(_next_line(run.steps, print_every), MOST_STEPS - run.steps)
            until = run.steps + room
        run, rows = advance(task, run, until, rows)
        if task.gtol is not None:
            run = run._replace(wants_verdict=jnp.bool_(False))
        elif print_every:
            run, verdict = trees.when(run.wants_verdict, lambda: judged(run), (run, verdict))
        else:
            run, verdict = judged(run)
        if print_every:
            is_due = (run.status != RunStatus.RUNNING) | (run.steps == until)
            is_due &= is_unfinished(carry)  # Under vmap, finished lanes still run this.
            line = run.steps, run.status, run.point.value, run.point.grad_norm, is_due
            trees.when(is_due, functools.partial(jax.debug.callback, _print_line, *line), None)
        return run, verdict, rows

    start = run, no_verdict(run.point.grad_norm.dtype), rows
    is_one_stretch = task.gtol is not None and not print_every
    run, verdict, rows = (
        stretch(start) if is_one_stretch else jax.lax.while_loop(is_unfinished, stretch, start)
    )
    run = run._replace(training=run.training._replace(model=None))
    history = None if rows is None else rows.repeating_after(run.steps)
    return Ending(run, verdict, run.status == RunStatus.CONVERGED, history)


def _empty_history(run: Run, steps: int) -> History:
    check_memory(
        run.point.value,
        _HISTORY_COPIES * (steps + 1) * gigabytes(run.entry),
        DEFAULT_GB,
        f"Under jit, vmap or grad, history=True keeps all of {steps:,} steps. They",
        "Lower max_steps, or call minimize untraced, which keeps only the steps that it takes.",
    )
    return run.entry.repeated(steps + 1)
