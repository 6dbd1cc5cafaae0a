"""Everyday problems of 2 to 50 variables, and batches of fits in which some data is degenerate."""

import jax.numpy as jnp
import numpy as np

from benchmarks import fit_problems
from benchmarks.fit_problems import Fit


def _beale(x, _):
    return jnp.sum(
        (jnp.array([1.5, 2.25, 2.625]) - x[0] * (1 - jnp.stack([x[1] ** n for n in (1, 2, 3)])))
        ** 2
    )


def _poisson(w, data):
    features, counts = data
    return jnp.mean(jnp.exp(features @ w) - counts * (features @ w)) + 0.01 * w @ w


def _hanging_chain(x, _):
    """Masses between two fixed ends, joined by springs."""
    points = jnp.vstack([jnp.array([0.0, 0.0]), x.reshape(-1, 2), jnp.array([1.0, 0.0])])
    lengths = jnp.linalg.norm(jnp.diff(points, axis=0), axis=1)
    return 5 * jnp.sum((lengths - 0.5 / len(lengths)) ** 2) + 0.1 * jnp.sum(points[:, 1])


def _broyden_tridiagonal(x, _):
    padded = jnp.pad(x, 1)
    return jnp.sum(((3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1) ** 2)


def single():
    random = np.random.default_rng(0)
    features = random.normal(0, 0.3, (60, 6))
    counts = jnp.asarray(features), jnp.asarray(random.poisson(np.exp(features.sum(1))), float)
    level = np.c_[np.linspace(0, 1, 8)[1:-1], np.zeros(6)].ravel()
    return {
        "Beale": Fit(_beale, jnp.array([2.0, 0.2]), None),
        "Poisson regression": Fit(_poisson, jnp.zeros(6), counts),
        "hanging chain": Fit(_hanging_chain, jnp.asarray(level), None),
        "Broyden tridiagonal": Fit(_broyden_tridiagonal, -jnp.ones(50), None),
        "ringing": fit_problems.ringing(100),
        "4 peaks": fit_problems.peaks(4, 200),
    }


def with_dead_pixels(fits):
    """One data set in a hundred is all zeros or only noise. Those do not count as answers."""
    data, is_healthy = np.array(fits.data), np.arange(len(fits.data)) % 100 > 0
    data[::100] = 0
    data[::200] = np.random.default_rng(2).normal(0, 0.02, data[::200].shape)
    return fits._replace(data=jnp.asarray(data), judged=is_healthy, max_steps=30)
