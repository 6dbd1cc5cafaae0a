import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxopt_book as jb
from jaxopt_book.parts import exact_step, linear_cg
from jaxopt_book.parts.linear.bend import Bend
from jaxopt_book.parts.linear.gram_schmidt import gram_schmidt_solver
from jaxopt_book.parts.linear.jacobi import eigenpairs, singular_pairs

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
ROOT, B = RNG.normal(size=(12, 12)), RNG.normal(size=12)
A = ROOT @ ROOT.T + np.eye(12)
SOLUTION = np.linalg.solve(A, B)


def solve(matrix=A, b=B, **options):
    return linear_cg(lambda v: matrix @ v, b, rtol=1e-10, **options)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 16),
        ({"x0": SOLUTION}, 1),
        ({"x0": B * np.nan}, 17),
        ({"preconditioner": lambda v: np.linalg.inv(A) @ v}, 1),
    ],
)
def test_cg_solves(options, most):
    result = solve(**options)
    np.testing.assert_allclose(result.x, SOLUTION, atol=1e-9)
    assert result.status == jb.Status.CONVERGED
    assert result.iterations <= most


@pytest.mark.parametrize(
    ("matrix", "options", "status"),
    [
        (np.diag([1.0, -1]), {}, "NEGATIVE_CURVATURE"),
        (np.diag([1.0, 0]), {}, "NEGATIVE_CURVATURE"),
        (np.diag([1.0, -3]), {"radius": 2.0}, "NEGATIVE_CURVATURE"),
        (np.diag([1.0, 9]), {"radius": 0.5}, "BOUNDARY"),
        (np.diag([1.0, 9]), {"max_iterations": 1}, "MAX_STEPS"),
    ],
)
def test_cg_names_its_stop_and_never_goes_uphill(matrix, options, status):
    x, residual, _, code = solve(matrix, np.ones(2), **options)
    assert code == jb.Status[status]
    assert x @ matrix @ x / 2 - x.sum() <= 0
    np.testing.assert_allclose(residual, 1 - matrix @ x, atol=1e-12)
    if "radius" in options:
        assert np.linalg.norm(x) == pytest.approx(options["radius"])


def test_exact_step_is_near_the_optimum_of_the_subproblem():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        values, g, radius = (
            rng.normal(size=5) + seed % 3,
            rng.normal(size=5),
            10 ** rng.uniform(-1, 1),
        )
        step = jax.jit(exact_step)(np.diag(values), g, jnp.float64(radius), 0.0).step
        # Lagrange duality gives the optimum.
        dual = scipy.optimize.minimize_scalar(
            lambda a, g=g, values=values, radius=radius: (
                np.sum(g * g / (values + a)) / 2 + a * radius**2 / 2
            ),
            bounds=(max(0, -values.min()), 1e3),
        )
        assert np.linalg.norm(step) <= 1.1 * radius
        assert g @ step + values @ step**2 / 2 <= -0.8 * dual.fun


@pytest.mark.parametrize("curvature", [0.9, 0.1, 1e-3])
def test_line_search_meets_the_strong_wolfe_conditions(curvature):
    def loss(x):
        return jnp.sqrt(1 + x * x) + jnp.sin(3 * x) / 4 + jnp.where(x < -30, jnp.nan, 0)

    tx, slope = jb.wolfe_line_search(curvature), jax.grad(loss)
    for length in np.geomspace(1e-9, 1e12, 15):
        step, state = tx.update(-length, tx.init(7.0), 7.0, value_fn=loss)
        assert state.status == jb.Status.ACCEPTED
        assert loss(7 + step) <= loss(7.0) + 1e-4 * step * slope(7.0)
        assert abs(slope(7 + step)) <= curvature * slope(7.0)


@pytest.mark.parametrize(
    ("direction", "grad", "status"),
    [(1.0, 2.0, "REJECTED"), (1.0, -2.0, "REJECTED"), (-1.0, np.nan, "NON_FINITE")],
)
def test_line_search_reports_failure(direction, grad, status):
    tx = jb.wolfe_line_search()
    step, state = tx.update(direction, tx.init(1.0), 1.0, grad=grad, value_fn=optax.squared_error)
    assert (step, state.status) == (0, jb.Status[status])


@pytest.mark.parametrize("size", [1, 2, 9])
def test_rotations_give_lapacks_eigenvalues_and_singular_values(size, x64):
    random = np.random.default_rng(size)
    tall = random.normal(size=(30, size)) @ np.vander(np.linspace(0.1, 1, size))
    values, vectors = jax.jit(singular_pairs)(tall)
    np.testing.assert_allclose(np.sort(values)[::-1], np.linalg.svd(tall)[1], rtol=1e-7)
    np.testing.assert_allclose(np.linalg.norm(tall @ vectors.T, axis=0), values, rtol=1e-7)
    # Eigenvalues of both signs and one magnitude, which singular vectors alone would mix.
    spectrum, turn = np.resize([1.0, -1, 0, 1e-9], size), np.linalg.qr(tall[:size])[0]
    matrix = turn * spectrum @ turn.T
    values, vectors = jax.jit(eigenpairs)(matrix)
    np.testing.assert_allclose(np.sort(values), np.sort(spectrum), atol=1e-14)
    np.testing.assert_allclose(vectors.T * values @ vectors, matrix, atol=1e-13)


@pytest.mark.parametrize("radius", [0.01, 1e6])
@pytest.mark.parametrize("rank", [3, 5])
def test_the_step_by_qr_is_the_shortest_that_solves_its_damped_problem(radius, rank, x64):
    random = np.random.default_rng(rank)
    j, r = random.normal(size=(40, rank)) @ random.normal(size=(rank, 5)), random.normal(size=40)

    @jax.jit
    def propose(j, r):
        straight = Bend(jnp.bool_(False), lambda step: r)
        solve = gram_schmidt_solver(j.T, r, jnp.ones(5), jnp.sum(j * j, 0), straight)
        return solve(jnp.asarray(radius), jnp.zeros([]))

    step, predicted, length, damping, _ = propose(j, r)
    stacked = np.vstack([j, np.sqrt(damping) * np.eye(5)])
    expected = np.linalg.lstsq(stacked, np.r_[-r, np.zeros(5)])[0]
    np.testing.assert_allclose(step, expected, atol=1e-2 * np.linalg.norm(expected))
    np.testing.assert_allclose(j @ step, j @ expected, atol=1e-10)
    assert predicted == pytest.approx((np.sum((r + j @ step) ** 2) - r @ r) / 2)
    assert length == pytest.approx(radius, rel=0.1) if radius < 1 else damping == 0
