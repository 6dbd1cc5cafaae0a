"""Seeded, class-aware choices of examples."""

import numpy as np


def _shuffled_ranks(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example's place in a shuffle of its class, and the size of that class."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), classes))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks, sizes[classes]


def balanced_sample(labels: np.ndarray, size: int, seed: int = 0) -> np.ndarray:
    """Ascending positions of `size` examples, equally many a class as far as the classes last."""
    ranks, _ = _shuffled_ranks(labels, seed)
    return np.sort(np.argsort(ranks, kind="stable")[:size])


def hold_out(labels: np.ndarray, fraction: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Positions (kept, held out), taking a fraction of every class but never its last example."""
    ranks, sizes = _shuffled_ranks(labels, seed)
    held = ranks >= sizes - np.clip(np.rint(fraction * sizes), 1, sizes - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)
