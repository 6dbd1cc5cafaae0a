"""The unconstrained and the bounded CUTEst problems of the sif2jax package."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path

from benchmarks.fit_problems import Fit


@functools.cache
def _unimported(package):
    """The package, without running it. All of sif2jax takes a minute to build its problems."""
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    return sys.modules[package]


def _module():
    _unimported("sif2jax"), _unimported("sif2jax.cutest")
    return importlib.import_module("sif2jax.cutest._unconstrained_minimisation")


def load_bounded(name):
    """The objective, its standard start, and its bounds."""
    _unimported("sif2jax"), _unimported("sif2jax.cutest")
    for kind in ("_bounded_minimisation", "_quadratic_problems"):
        package = _unimported(f"sif2jax.cutest.{kind}")
        for file in Path(package.__file__).parent.glob("*.py"):
            if f"class {name}(" in file.read_text():
                problem = getattr(
                    importlib.import_module(f"{package.__name__}.{file.stem}"), name
                )()
                bounds = tuple(side.astype(float) for side in problem.bounds)
                return lambda x, p=problem: p.objective(x, p.args), problem.y0.astype(float), bounds
    raise KeyError(name)


def load(name):
    """The problem with its standard start."""
    problem = getattr(_module(), name)()
    return Fit(lambda x, _: problem.objective(x, problem.args), problem.y0.astype(float), None)


def large_names():
    """The problems with 1,000 to 10,000 variables, in alphabetical order."""
    problems = _module().unconstrained_minimisation_problems
    return sorted({type(p).__name__ for p in problems if 1000 <= p.y0.size <= 10_000})
