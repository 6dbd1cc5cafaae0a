"""Regressions and curve fits for timing, each as `objective(x, data)` with its start and data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import datasets

import jaxopt_book as jb


class Fit(NamedTuple):
    """`gtol` is the gradient that counts as the answer.

    With `is_batch`, data has a row a fit, and `judged` picks the fits that must reach it.
    """

    objective: Any
    start: jax.Array
    data: Any
    gtol: float = 1e-6
    is_batch: bool = False
    judged: Any = ...
    max_steps: int = 3000


def logistic(name, ridge=1e-4):
    """Logistic regression on one of scikit-learn's real data sets, with features left unscaled."""
    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    features, classes = np.c_[features, np.ones(len(labels))], labels.max() + 1

    def objective(x, data):
        features, labels = data
        if classes == 2:
            losses = optax.sigmoid_binary_cross_entropy(features @ x, labels)
        else:
            logits = features @ x.reshape(-1, classes)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean() + ridge / 2 * x @ x

    def in_torch(x, data):
        from torch.nn import functional

        features, labels = data
        if classes == 2:
            loss = functional.binary_cross_entropy_with_logits(features @ x, labels.double())
        else:
            loss = functional.cross_entropy(features @ x.reshape(-1, classes), labels)
        return loss + ridge / 2 * x @ x

    objective.in_torch = in_torch
    size = features.shape[1] * (1 if classes == 2 else classes)
    return Fit(objective, jnp.zeros(size), jax.device_put((features, labels)))


def _curve_fit(model, truth, start, points, fits=None):
    """`model(x, t)` on the unit interval with noise, once or with the truth varied for each fit."""
    random, t = np.random.default_rng(0), jnp.linspace(0, 1, points)
    truths = np.asarray(truth) * (random.uniform(0.5, 1.5, (fits, len(truth))) if fits else [[1]])
    y = jax.vmap(model, (0, None))(truths, t) + 0.02 * random.normal(size=(fits or 1, points))
    objective = jb.LeastSquares(lambda x, y: model(x, t) - y)
    return Fit(objective, jnp.asarray(start, float), y if fits else y[0], is_batch=bool(fits))


def ringing(points=10_000):
    """A damped oscillation over an offset: five parameters."""

    def model(x, t):
        return x[0] * jnp.exp(-x[1] * t) * jnp.cos(x[2] * t + x[3]) + x[4]

    return _curve_fit(model, [2, 3, 20, 0.5, 0.3], [1, 1, 18, 0, 0], points)


def peaks(count, points=10_000):
    """Overlapping Gaussian peaks: three parameters each."""

    def model(x, t):
        height, centre, width = x.reshape(3, 1, -1)
        return jnp.sum(height * jnp.exp(-(((t[:, None] - centre) / width) ** 2)), 1)

    random, ones = np.random.default_rng(1), np.ones(count)
    start = np.r_[ones, (np.arange(count) + 0.5) / count, 0.4 * ones / count]
    spread = np.r_[0.5 * ones, 0.15 * ones / count, 0.1 * ones / count]
    return _curve_fit(model, start + spread * random.uniform(-1, 1, 3 * count), start, points)


def decays(fits=1000, points=50):
    """An exponential decay to an offset: three parameters."""
    model = lambda x, t: x[0] * jnp.exp(-x[1] * t) + x[2]  # noqa: E731
    return _curve_fit(model, [2, 4, 0.5], [1, 1, 0], points, fits)


def sigmoids(fits=1000, points=24):
    """A dose-response curve: four parameters."""
    model = lambda x, t: x[0] + x[1] * jax.nn.sigmoid(x[2] * (t - x[3]))  # noqa: E731
    return _curve_fit(model, [0.2, 1.5, 12, 0.45], [0, 1, 5, 0.5], points, fits)
