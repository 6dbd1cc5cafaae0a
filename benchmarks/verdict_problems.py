"""Families of ordinary problems in their own units, each drawn anew from a seed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxopt_book as jb


class Draw(NamedTuple):
    """One problem of a family.

    Attributes:
        data: For `objective(x, data)`.
        start: Where a user might begin.
        truth: What made the data, from which the reference solution is found.
        unit: The rise in loss that one standard error causes, or its like for a test function.
        bounds: (lower, upper), or None.
    """

    data: Any
    start: np.ndarray
    truth: np.ndarray
    unit: float
    bounds: Any = None


class Family(NamedTuple):
    objective: Callable
    draw: Callable[[np.random.Generator], Draw]


def _fit(model, setting):
    """`setting(random)` gives the points, the truth, a start and the noise."""

    def draw(random):
        t, truth, start, noise = setting(random)
        y = np.asarray(model(np.array(truth), t)) + noise * random.normal(size=len(t))
        return Draw((t, y), np.array(start, float), np.array(truth), noise**2 / 2)

    return Family(jb.LeastSquares(lambda x, data: model(x, data[0]) - data[1]), draw)


def _roughly(random, values, factor):
    return np.array(values) * factor ** random.uniform(-1, 1, len(values))


def _peak(random):
    height, centre, width = 10 ** random.uniform(-4, 4), random.uniform(400, 7000), 2.0
    t = centre + np.linspace(-13, 13, 200)
    guess = _roughly(random, [height, width, 0.2 * height], 1.5)
    start = [guess[0], centre + random.uniform(-1, 1), *guess[1:]]
    return t, [height, centre, width, 0.2 * height], start, 0.05 * height


def _decay(random):
    time, level = 10 ** random.uniform(-9, 5), 10 ** random.uniform(-9, 6)
    truth = [level, random.uniform(2, 6) / time, level * random.uniform(0, 3)]
    return time * np.linspace(0, 1, 60), truth, _roughly(random, truth, 2), 0.02 * level


def _two_decays(random):
    time, level = 10 ** random.uniform(-3, 3), 10 ** random.uniform(0, 4)
    truth = [level, 1 / time, level * random.uniform(0.5, 2), random.uniform(4, 9) / time]
    return time * np.linspace(0, 4, 120), truth, _roughly(random, truth, 1.5), 0.005 * level


def _enzyme(random):
    speed, half = 10 ** random.uniform(-8, 3), 10 ** random.uniform(-7, 2)
    t = half * np.geomspace(0.1, 10, 14)
    return t, [speed, half], _roughly(random, [speed, half], 5), 0.03 * speed


def _arrhenius(random):
    energy = random.uniform(3000, 9000)
    truth = [np.exp(energy / 350) * 10 ** random.uniform(-3, 2), -energy]
    start = [truth[0] * 3 ** random.uniform(-1, 1), -energy * random.uniform(0.9, 1.1)]
    return np.linspace(320, 380, 20), truth, start, 0.02 * truth[0] * np.exp(-energy / 350)


def _household(random, rows):
    """Intercept, area, rooms, year and income, as they come."""
    return np.c_[
        np.ones(rows),
        random.normal(1800, 500, rows),
        random.integers(1, 6, rows),
        random.integers(1950, 2020, rows),
        random.normal(6e4, 2e4, rows),
    ]


def _effects(random, features, size):
    """Coefficients by which each feature moves the outcome about so far around zero."""
    slopes = size * random.normal(size=features.shape[1] - 1) / features[:, 1:].std(0)
    return np.r_[-features[:, 1:].mean(0) @ slopes, slopes]


def _prices(random):
    features = _household(random, 100)
    truth = _effects(random, features, 5e4) + np.r_[3e5, np.zeros(4)]
    y = features @ truth + 2e4 * random.normal(size=100)
    return Draw((features, y), np.zeros(5), truth, 2e4**2 / 100)


def _choices(random):
    features = _household(random, 400)
    truth = _effects(random, features, 0.7)
    labels = random.random(400) < 1 / (1 + np.exp(-features @ truth))
    return Draw((features, labels.astype(float)), np.zeros(5), truth, 0.5 / 400)


def _lifetimes(random):
    shape, scale = random.uniform(0.7, 4), 10 ** random.uniform(-3, 6)
    times = scale * random.weibull(shape, 150)
    return Draw(times, np.array([1, times.mean()]), np.array([shape, scale]), 0.5)


def _weibull_loss(x, times):
    ratios = times / x[1]
    return -jnp.sum(jnp.log(x[0] / x[1]) + (x[0] - 1) * jnp.log(ratios) - ratios ** x[0])


def _moved(loss, start, minimizer, unit):
    """A test function whose parameters each have a random unit and origin."""

    def draw(random):
        units = 10 ** random.uniform(-4, 4, len(start))
        origin = units * random.choice([0, 1, -1], len(start)) * 10 ** random.uniform(0, 2.5)
        first = start + random.uniform(-0.2, 0.2, len(start))
        return Draw((origin, units), origin + units * first, origin + units * minimizer, unit)

    return Family(lambda x, data: loss((x - data[0]) / data[1]), draw)


def _rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _powell(x):
    squares = (x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2
    return squares + (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4


def _categories(random):
    """An intercept beside every dummy of a category, and an overall shift of the logits."""
    groups = np.eye(3)[random.integers(3, size=300)]
    features = np.c_[np.ones(300), groups, random.normal(40, 12, 300)]
    truth = np.r_[np.zeros((1, 3)), 0.4 * random.normal(size=(3, 3)), [random.normal(0, 0.01, 3)]]
    labels = np.argmax(features @ truth + random.gumbel(size=(300, 3)), 1)
    return Draw((features, np.eye(3)[labels]), np.zeros(15), truth.ravel(), 0.5 / 300)


def _softmax_loss(x, data):
    return optax.softmax_cross_entropy(data[0] @ x.reshape(5, 3), data[1]).mean()


def _signal(random):
    level = 10 ** random.uniform(-3, 3)
    truth = level * (3 + np.sin(np.linspace(0, random.uniform(5, 30), 2000)))
    y = truth + 0.1 * level * random.normal(size=2000)
    return Draw((y, np.array(0.1 * level)), np.zeros(2000), truth, 0.5)


def _smoothing_loss(x, data):
    y, noise = data
    return jnp.sum(jnp.hypot(1, (x - y) / noise)) + 10 * jnp.sum((jnp.diff(x) / noise) ** 2)


def _counts(random):
    """A rate for each of 1,000 sites, and a shared trend in a raw feature."""
    feature, sites = random.normal(20, 5, (3, 1000)), random.normal(0, 0.5, 1000)
    counts = random.poisson(np.exp(sites + 0.1 * feature)).astype(float)
    return Draw((feature, counts), np.zeros(1001), np.r_[sites, 0.1], 0.5)


def _poisson_loss(x, data):
    logs = x[None, :-1] + x[-1] * data[0]
    return jnp.sum(jnp.exp(logs) - data[1] * logs) + 2 * jnp.sum(x[:-1] ** 2)


FITS = {
    "peak": _fit(lambda x, t: x[0] * jnp.exp(-(((t - x[1]) / x[2]) ** 2) / 2) + x[3], _peak),
    "decay": _fit(lambda x, t: x[0] * jnp.exp(-x[1] * t) + x[2], _decay),
    "two decays": _fit(
        lambda x, t: x[0] * jnp.exp(-x[1] * t) + x[2] * jnp.exp(-x[3] * t), _two_decays
    ),
    "enzyme": _fit(lambda x, t: x[0] * t / (x[1] + t), _enzyme),
    "Arrhenius": _fit(lambda x, t: x[0] * jnp.exp(x[1] / t), _arrhenius),
}
LOSSES = {
    "regression": Family(lambda x, data: jnp.mean((data[0] @ x - data[1]) ** 2), _prices),
    "logistic": Family(
        lambda x, data: optax.sigmoid_binary_cross_entropy(data[0] @ x, data[1]).mean(), _choices
    ),
    "Weibull": Family(_weibull_loss, _lifetimes),
    "Rosenbrock": _moved(_rosenbrock, np.array([-1.2, 1, 1]), np.ones(3), 0.05),
    "Powell": _moved(_powell, np.array([3.0, -1, 0, 1]), np.zeros(4), 1e-3),
    "collinear": Family(_softmax_loss, _categories),
    "smoothing": Family(_smoothing_loss, _signal),
    "counts": Family(_poisson_loss, _counts),
}


def _bounded(family):
    """Two parameters get a bound within two standard errors of the truth, on either side of it.

    So the bounds are active about half of the time, and often only just.
    """
    hessian = jax.jit(jax.hessian(family.objective))

    def draw(random):
        free = family.draw(random)
        matrix = np.asarray(hessian(free.truth, free.data))
        scales = np.sqrt(abs(matrix.diagonal()))
        variances = abs(np.linalg.inv(matrix / np.outer(scales, scales)).diagonal())
        errors = np.minimum(np.sqrt(2 * free.unit * variances) / scales, 0.2 * abs(free.truth))
        bounds = np.outer([-np.inf, np.inf], np.ones(len(errors)))
        for n in random.choice(len(errors), 2, replace=False):
            bounds[random.integers(2), n] = free.truth[n] + random.uniform(-2, 2) * errors[n]
        return free._replace(bounds=tuple(bounds))

    return Family(family.objective, draw)


def _signal_in_a_band(random):
    free = _signal(random)
    return free._replace(
        bounds=tuple(np.outer(np.quantile(free.truth, [0.2, 0.8]), np.ones(len(free.truth))))
    )


FAMILIES = FITS | LOSSES
BOUNDED = {
    f"bounded {name}": _bounded(FAMILIES[name])
    for name in ("peak", "two decays", "Arrhenius", "regression", "logistic")
} | {"bounded smoothing": Family(_smoothing_loss, _signal_in_a_band)}
