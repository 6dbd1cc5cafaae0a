"""Every name in optax races as its authors intend, or is refused with a reason."""

import functools

import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

from jaxopt_book.harness import MLP, ImageTask, TableTask, Text, TextTask, compare, load_data
from jaxopt_book.harness.advice import hidden_matrices
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.names import parse

NAMES = [
    f"{module.__name__}.{name}"
    for module in (optax, optax.contrib)
    for name in dir(module)
    if not name.startswith("_")
]


def refusal(name):
    try:
        parse(name)
    except ValueError as error:
        return str(error)


@pytest.fixture(scope="module")
def task():
    x, y = load_digits(return_X_y=True)
    return TableTask(load_data({"x": x, "y": y}), MLP(10, (32, 32)))


def test_only_what_is_no_whole_optimizer_is_refused_and_it_is_told_why():
    refusals = {name: reason for name in NAMES if (reason := refusal(name))}
    assert all(name in reason for name, reason in refusals.items())
    for name in ("sam", "mechanize", "schedule_free"):
        assert "wraps another optimizer" in refusals[f"optax.contrib.{name}"]
    assert "each example's gradient" in refusals["optax.contrib.dpsgd"]
    assert "not a whole optimizer" in refusals["optax.scale_by_adam"]
    for name in ("nadamw", "polyak_sgd", "lbfgs", "contrib.sophia", "contrib.prodigy"):
        assert f"optax.{name}" not in refusals


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in NAMES if not refusal(name)])
def test_it_learns_digits_with_its_default_settings(name, task):
    """In 1,000 steps, which is as long as RAdam warms up."""
    results = compare([name], task, steps=1000, evaluate_every=1000, progress=False)
    assert results.history()[-1]["test_accuracy"] > 0.8


def test_muon_gets_the_hidden_layers_as_matrices():
    cnn = hidden_matrices(Feed(ImageTask(load_data("digits", train_size=20)), 4))
    kernels = {(f"Conv_{n}", "kernel"): ((0, 1, 2), (3,)) for n in range(3)}
    assert cnn == kernels | {("Dense_0", "kernel"): ((0,), (1,))}
    text = Text("zeros", *np.zeros((2, 100), np.uint8))
    transformer = hidden_matrices(Feed(TextTask(text, "tiny"), 1))
    assert {path[-2]: sides for path, sides in transformer.items()} == {
        **dict.fromkeys(["query", "key", "value"], ((0,), (1, 2))),
        **dict.fromkeys(["Dense_0", "Dense_1"], ((0,), (1,))),
        "out": ((0, 1), (2,)),
    }


def test_muon_and_schedule_free_by_name_are_what_an_expert_would_build(task):
    hidden = optax.contrib.MuonDimensionNumbers()
    numbers = {f"Dense_{n}": {"bias": None, "kernel": hidden if n < 2 else None} for n in range(3)}
    falling = optax.linear_schedule(1e-2, 1e-4, 40)
    field = {
        "muon": "muon",
        "partial": functools.partial(optax.contrib.muon, beta=0.95),
        "built": optax.contrib.muon(
            falling, muon_weight_dimension_numbers=numbers, consistent_rms=0.2
        ),
        "free": "optax.contrib.schedule_free_adamw",
        "own warm-up": "optax.contrib.schedule_free_adamw:warmup_steps=2",
        "free, built": optax.contrib.schedule_free_adamw(warmup_steps=2),
    }
    losses = list(compare(field, task, steps=40, progress=False).series("test_loss").values())
    for named, built in [(0, 2), (1, 2), (3, 5), (4, 5)]:
        np.testing.assert_allclose(losses[named], losses[built], rtol=2e-3)
