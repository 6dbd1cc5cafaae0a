"""Read an optimizer and its settings from text such as "adam:b1=0.8/0.9:lr=3e-4"."""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

import optax

import jaxopt_book as jb
from jaxopt_book.core.names import OPTIMIZERS

_MODULES = {"": (optax, optax.contrib), "optax": (optax,), "optax.contrib": (optax.contrib,)}


def parse(text: str) -> tuple[Callable, dict[str, list[Any]]]:
    """The factory, and for each setting its one or more values."""
    path, *pairs = (part.strip() for part in text.split(":"))
    settings = {}
    for pair in pairs:
        key, equals, values = pair.partition("=")
        if not equals:
            raise ValueError(f"In {text!r}, write {pair!r} as name=value.")
        settings["learning_rate" if key == "lr" else key] = list(map(_literal, values.split("/")))
    return getattr(jb, path) if path in OPTIMIZERS else _from_optax(path), settings


def _from_optax(path: str) -> Callable:
    prefix, _, name = path.rpartition(".")
    modules = [module for module in _MODULES.get(prefix, ()) if hasattr(module, name)]
    factory: Any = getattr(modules[0], name) if modules else None
    if not (inspect.isfunction(factory) or isinstance(factory, functools.partial)):
        raise ValueError(
            f"Unknown optimizer {path!r}. Choose from {', '.join(OPTIMIZERS)}, or name one of "
            "optax's, such as adamw, muon or optax.contrib.prodigy."
        )
    if reason := _why_it_cannot_race(name, inspect.signature(factory).parameters):
        raise ValueError(f"{path} cannot run by name: {reason}")
    return factory


def _why_it_cannot_race(name: str, parameters: Any) -> str | None:
    if any(key.endswith("optimizer") and p.default is p.empty for key, p in parameters.items()):
        return "it wraps another optimizer. Build it in Python, and pass it to compare."
    if "l2_norm_clip" in parameters:
        return "it needs each example's gradient, and the harness takes that of the batch."
    if name.startswith("scale_by_") or not {"learning_rate", "max_learning_rate"} & {*parameters}:
        return "it is not a whole optimizer. Build a chain in Python, and pass it to compare."
    return None


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
