"""Interleaved timing, peak memory, and tables in Markdown."""

import ctypes
import importlib
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Target(NamedTuple):
    """A speed-up that was measured, and the one that the project aims for."""

    work: str
    ratio: float
    goal: float


def run_part(name: str) -> list[Target]:
    return importlib.import_module(f"benchmarks.{name}").main()


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds until the result is ready, and the result."""
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def interleaved(
    calls: Mapping[str, Callable[[], Any]], rounds: int = 7, turn: float = 0.05
) -> dict[str, float]:
    """Median seconds a call.

    Contenders take turns of at least `turn` seconds, so that a noisy machine hits all alike, and
    the spinning threads of one library slow only the first calls of the next.
    """
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            ends, seconds = time.perf_counter() + turn, [timed(call)[0]]
            while time.perf_counter() < ends:
                seconds.append(timed(call)[0])
            medians[name].append(statistics.median(seconds))
    return {name: statistics.median(values) for name, values in medians.items()}


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far one call raises the process's resident memory. NaN except on Linux."""
    if sys.platform != "linux":
        return float("nan")

    def peak() -> float:
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    ctypes.CDLL(None).malloc_trim(0)  # Freed memory would otherwise be reused unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    timed(call)
    return peak() - before


def stepper(step: Callable, state: Any, *arguments: Any) -> Callable[[], Any]:
    """A call that feeds a step its own last result, as donated buffers require."""

    def call() -> Any:
        nonlocal state
        state = step(state, *arguments)
        return state

    return call


def compiled(step: Callable, *arguments: Any) -> tuple[float, Any]:
    """Seconds to trace and compile a step that donates its first argument, and the program."""
    return timed(lambda: jax.jit(step, donate_argnums=0).lower(*arguments).compile())


def program_megabytes(program: Any) -> float:
    memory = program.memory_analysis()
    return (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 1e6


def print_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if 1e3 <= value < 1e7 else f"{value:.3g}"
        return str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores"
    print(f"\n{title} ({machine}, jax {version('jax')}, optax {version('optax')})\n")
    for cells in [
        columns,
        ["---"] * len(columns),
        *([row.get(c, "") for c in columns] for row in rows),
    ]:
        print("| " + " | ".join(map(cell, cells)) + " |", flush=True)
