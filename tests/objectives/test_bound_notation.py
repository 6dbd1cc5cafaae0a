"""Bounds and penalties are matched with the parameters that the user meant, or refused."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxopt_book as jb
from jaxopt_book.objectives.bounds import feasible_set


@pytest.mark.parametrize(
    "settings",
    [
        {"bounds": (0, [100, 5])},
        {"bounds": (0, (100, 5))},
        {"bounds": (0, np.array([100, 5]))},
        {"bounds": scipy.optimize.Bounds([0, 0], [100, 5])},
        {"l1": [5.0, 0.0]},
    ],
)
def test_a_sequence_for_a_dict_is_refused_with_the_dict_form(settings):
    with pytest.raises(ValueError, match=r"by name, as \{'.*': \.\.\., '.*': \.\.\.\}"):
        jb.minimize(lambda p: p["size"], {"size": 1, "life": 1}, **settings)


@pytest.mark.parametrize(
    "bounds",
    [
        ((0, 5), (1, 10)),
        [[0, 1], [2, 3]],
        ([0, 5], [1, 10]),
        ((0, None), (0, None)),
        ((1, 1), (2, 3)),
    ],
)
def test_two_pairs_are_refused_with_both_readings(bounds):
    with pytest.raises(ValueError, match=r"\(lower, upper\).*\(low, high\).*arrays.*dicts.*Bounds"):
        jb.minimize(jnp.sum, jnp.ones(2), bounds=bounds)


@pytest.mark.parametrize(
    ("params", "bounds"),
    [
        (jnp.ones(2), scipy.optimize.Bounds([0, 0], [5, 10])),
        (jnp.ones(2), scipy.optimize.Bounds(0, [5, 10])),
        (jnp.ones(2), (np.zeros(2), np.array([5, 10]))),
        (jnp.ones(2), ([0, 0], [5, 10])),
        ([1.0, 1.0], scipy.optimize.Bounds([0, 0], [5, 10])),
        ([1.0, 1.0], (0, {0: 5, 1: 10})),
    ],
)
def test_unambiguous_forms_are_accepted(params, bounds):
    lower, upper, _ = feasible_set(params, bounds, None)
    np.testing.assert_array_equal([lower, upper], [[0, 0], [5, 10]])


def test_scipy_bounds_of_a_column_apply_by_row():
    bounds = scipy.optimize.Bounds(np.array([[0], [1]]), np.array([[5], [6]]))
    assert feasible_set(jnp.ones((2, 2)), bounds, None).lower.tolist() == [[0, 0], [1, 1]]
