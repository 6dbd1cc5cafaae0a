"""What sections 8.2.3 and 8.6 say about these methods."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from jaxopt_book.second_order.conjugate_gradient import BETAS

pytestmark = pytest.mark.usefixtures("x64")
SIZE = 6
RNG = np.random.default_rng(1)
ROTATION = np.linalg.qr(RNG.normal(size=(SIZE, SIZE)))[0]
A = ROTATION * np.geomspace(1, 50, SIZE) @ ROTATION.T
B, START = RNG.normal(size=(2, SIZE))


def quadratic(x):
    return x @ A @ x / 2 - B @ x


def path(optimizer, steps, objective=quadratic, start=START):
    result = jb.minimize(objective, start, optimizer, max_steps=steps, gtol=0, history=True)
    return np.asarray(result.history.params)


def cosines(vectors, metric):
    gram = vectors @ metric @ vectors.T
    return gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))


@pytest.mark.parametrize("optimizer", [jb.newton(), jb.newton(0.0), jb.saddle_free_newton()])
def test_newton_solves_a_convex_quadratic_in_one_step(optimizer):
    np.testing.assert_allclose(path(optimizer, 1)[1], np.linalg.solve(A, B), atol=1e-12)


def test_undamped_newton_is_drawn_to_a_saddle():
    saddle = jb.problems.saddle()
    np.testing.assert_allclose(path(jb.newton(0.0), 5, *saddle[:2])[-1], 0, atol=1e-12)


@pytest.mark.parametrize("alpha", [0.5, 1e8])
def test_damping_is_equation_8_28_and_tends_to_gradient_descent(alpha):
    step, g = np.diff(path(jb.newton(alpha), 1), axis=0)[0], A @ START - B
    np.testing.assert_allclose(step, -np.linalg.solve(A + alpha * np.eye(SIZE), g), atol=1e-14)
    assert np.allclose(step * alpha, -g, rtol=1e-4) == (alpha > 1)


def test_saddle_free_newton_uses_absolute_eigenvalues():
    indefinite = ROTATION * np.array([-3, -1, 1, 2, 5, 9.0]) @ ROTATION.T
    absolute = ROTATION * np.array([3, 1, 1, 2, 5, 9.0]) @ ROTATION.T
    end = path(jb.saddle_free_newton(), 1, lambda x: x @ indefinite @ x / 2)[1]
    np.testing.assert_allclose(
        end, START - np.linalg.solve(absolute, indefinite @ START), atol=1e-12
    )


@pytest.mark.parametrize("objective", [quadratic, lambda x: jnp.cosh(A @ x / 30).sum()])
def test_steepest_descent_zigzags(objective):
    steps = np.diff(path(jb.steepest_descent(), 8, objective), axis=0)
    np.testing.assert_allclose(cosines(steps, np.eye(SIZE)).diagonal(1), 0, atol=1e-5)


@pytest.mark.parametrize("beta", BETAS)
def test_conjugate_directions_finish_in_as_many_steps_as_dimensions(beta):
    points = path(jb.conjugate_gradient(beta), SIZE)
    np.testing.assert_allclose(cosines(np.diff(points, axis=0), A), np.eye(SIZE), atol=1e-6)
    np.testing.assert_allclose(points[-1], np.linalg.solve(A, B), atol=1e-7)


@pytest.mark.parametrize(
    ("link", "window"),
    [(jb.scale_by_bfgs(self_scaling=False), None), (jb.scale_by_lbfgs(3, self_scaling=False), 3)],
)
def test_quasi_newton_directions_are_the_textbook_update(link, window):
    def objective(x):
        return quadratic(x) + jnp.sum(x**4)

    points = np.random.default_rng(0).normal(size=(8, SIZE))
    grads = np.asarray(jax.vmap(jax.grad(objective))(points))
    state = link.init(points[0])
    for x, g in zip(points, grads):
        direction, state = link.update(g, state, x, value_fn=objective)
    pairs = list(zip(np.diff(points, axis=0), np.diff(grads, axis=0)))[-(window or 7) :]
    s, y = pairs[-1 if window else 0]
    inverse = s @ y / (y @ y) * np.eye(SIZE)
    for s, y in pairs:
        left = np.eye(SIZE) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose(direction, inverse @ grads[-1], rtol=1e-9)


@pytest.mark.parametrize("optimizer", [jb.bfgs(), jb.ssbroyden()])
def test_dense_matrix_is_positive_definite_and_meets_the_secant_equation(optimizer):
    result = jb.minimize(quadratic, START, optimizer, max_steps=4, history=True)
    s, inverse = np.diff(result.history.params, axis=0)[-1], result.state.memory.inverse
    np.testing.assert_allclose(inverse @ A @ s, s, atol=1e-12)
    assert np.linalg.eigvalsh(inverse).min() > 0


@pytest.mark.parametrize(
    "link", [jb.scale_by_lbfgs(), jb.scale_by_conjugate_gradient(), jb.scale_by_newton_cg()]
)
def test_directions_chain_with_the_line_search_of_optax(link):
    tx = optax.chain(link, optax.scale(-1.0), optax.scale_by_zoom_linesearch(30, curv_rtol=0.1))
    np.testing.assert_allclose(path(tx, 60)[-1], np.linalg.solve(A, B), atol=1e-5)
