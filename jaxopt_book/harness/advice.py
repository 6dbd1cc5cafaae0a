"""The settings with which optax's optimizers run as their authors intend.

optax's defaults leave some of that to the caller. Whatever the user sets goes before these.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from jaxopt_book.harness.feed import Feed
from jaxopt_book.parts.kronecker.axes import Path, Sides, matrix_axes, path_of


class FromRun(NamedTuple):
    """A setting that depends on the model or on the number of steps."""

    description: str
    make: Callable[[Feed, jax.Array], Any]


def hidden_matrices(feed: Feed) -> dict[Path, Sides]:
    """The axes of every weight matrix but the embeddings and the output layer.

    The output layer is the matrix that the model uses last, if there are others before it.
    """
    params, jaxpr = feed.shapes["params"], feed.forward_pass
    paths = [path_of(keys) for keys, _ in jax.tree.leaves_with_path(params)]
    matrices = {
        path: sides
        for path, sides in zip(paths, matrix_axes(params, None))
        if sides and "embedding" not in path
    }
    last_use = {id(read): n for n, equation in enumerate(jaxpr.eqns) for read in equation.invars}
    uses = {path: last_use.get(id(leaf), -1) for path, leaf in zip(paths, jaxpr.invars)}
    # An embedding may serve as the output layer too.
    end = max((uses[path] for path in paths if path in matrices or "embedding" in path), default=0)
    return {path: sides for path, sides in matrices.items() if uses[path] < end} or matrices


def _on_hidden_matrices(dimension_numbers: type) -> FromRun:
    def make(feed: Feed, _: jax.Array) -> Callable:
        numbers = {path: dimension_numbers(*sides) for path, sides in hidden_matrices(feed).items()}
        return lambda tree: jax.tree.map_with_path(lambda keys, _: numbers.get(path_of(keys)), tree)

    return FromRun("hidden layers as matrices", make)


def _growing_alpha(_: Feed, total_steps: jax.Array) -> optax.Schedule:
    return lambda step: 5.0 * step / total_steps


def _growing_memory(_: Feed, total_steps: jax.Array) -> optax.Schedule:
    """AdEMAMix's slow decay, whose half-life grows linearly from that of 0.9 to that of 0.9999."""
    first, last = (math.log(0.5) / math.log(decay) for decay in (0.9, 0.9999))
    return lambda step: 0.5 ** (1 / (first + (last - first) * step / total_steps))


ADVICE: dict[str, dict[str, Any]] = {
    # Its steps are scaled like Adam's, so that one rate suits the layers that Adam trains too.
    "muon": {
        "muon_weight_dimension_numbers": _on_hidden_matrices(optax.contrib.MuonDimensionNumbers),
        "consistent_rms": 0.2,
    },
    "galore": {
        "weight_dimension_numbers": _on_hidden_matrices(optax.contrib.GaLoreDimensionNumbers)
    },
    "ademamix": {
        "alpha": FromRun("growing to 5", _growing_alpha),
        "b3": FromRun("growing to 0.9999", _growing_memory),
    },
    "schedule_free_adamw": {"schedule": "warmup-constant"},
    "schedule_free_sgd": {"schedule": "warmup-constant", "learning_rate": 0.3},
    "cocob": {"schedule": "constant"},
    "dog": {"schedule": "constant"},
    "noisy_sgd": {"learning_rate": 0.1, "key": 0},
    # These have no default rate, and Adam's is far from theirs.
    "adafactor": {"learning_rate": 0.01},
    "fromage": {"learning_rate": 0.01},
    "lamb": {"learning_rate": 0.01},
    "lars": {"learning_rate": 1.0},
    "lion": {"learning_rate": 3e-4},
    "novograd": {"learning_rate": 0.01},
    "optimistic_gradient_descent": {"learning_rate": 0.1},
    "simplified_ademamix": {"learning_rate": 1e-5},  # It sums about 100 gradients, not their mean.
    "sm3": {"learning_rate": 0.1},
    "yogi": {"learning_rate": 0.01},
}


def described(advice: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.description if isinstance(value, FromRun) else value
        for key, value in advice.items()
    }
