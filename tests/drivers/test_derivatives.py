"""The derivative of a solution is right or NaN, and methods work with one mode of their own."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_book as jb
from benchmarks.verdicts import precision
from tests.second_order.test_methods import reverse_only_exp
from tests.test_properties import DIRECTIONS, OTHER_METHODS

both_modes = pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])


@both_modes
@pytest.mark.parametrize("plain", [False, True])
def test_a_line_against_calendar_years(differentiate, plain):
    years = jnp.linspace(2015, 2021, 25)

    def slope(c):
        fit = jb.LeastSquares(lambda p: p[0] + p[1] * years - (3 + c * (years - 2000)))
        return jb.minimize(jb.Objective(fit) if plain else fit, jnp.zeros(2)).params[1]

    assert differentiate(slope)(0.5) == pytest.approx(1, abs=1e-3)


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_singular_hessian_leaves_the_derivative_of_a_bond_intact(differentiate, dtype):
    def lengths(atoms):
        return jnp.linalg.norm(atoms - jnp.roll(atoms, 1, 0), axis=1)

    def relaxed_bond(rest, start):
        def energy(atoms):
            return jnp.sum((lengths(atoms) - jnp.array([rest, 1.3, 0.9])) ** 2)

        return lengths(jb.minimize(energy, start).params)[0]

    with precision(dtype):
        starts = np.random.default_rng(0).normal(size=(50, 3, 2))
        slopes = jax.vmap(differentiate(relaxed_bond), (None, 0))(1.1, starts)
        # In float32, rounding leaves about one start in 4,000 in doubt, which is NaN and not wrong.
        is_known = ~np.isnan(slopes)
        assert is_known.sum() >= len(starts) - (dtype == "float32")
        np.testing.assert_allclose(slopes[is_known], 1, atol=1e-3)


@both_modes
def test_ridge_with_an_intercept_that_is_not_penalized(differentiate):
    random = np.random.default_rng(0)
    a, y = random.normal(size=(20, 3)), random.normal(size=20)

    def fitted(penalty):
        def loss(p):
            return jnp.sum((a @ p["w"] + p["b"] - y) ** 2) + penalty * p["w"] @ p["w"]

        found = jb.minimize(loss, {"w": jnp.zeros(3), "b": 0.0}).params
        return found["w"].sum() + found["b"]

    def closed_form(penalty):
        whole = np.c_[a, np.ones(20)]
        matrix = whole.T @ whole + penalty * np.diag([1.0, 1, 1, 0])
        return jnp.linalg.solve(matrix, whole.T @ y).sum()

    assert differentiate(fitted)(2.0) == pytest.approx(
        float(jax.jacfwd(closed_form)(2.0)), rel=1e-3
    )


@pytest.mark.parametrize("size", [3, 1200])
@both_modes
def test_ridge_regression_in_its_penalty(size, differentiate, x64):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(20, size)), rng.normal(size=20)

    def loss(x, b, penalty):
        return jnp.sum((a @ x - b) ** 2) + penalty * x @ x

    def fitted(penalty):
        result = jb.minimize(lambda x, b: loss(x, b, penalty), np.zeros(size), args=(b,))
        return result.params.sum() + result.value

    def closed_form(penalty):
        x = a.T @ jnp.linalg.solve(a @ a.T + penalty * np.eye(20), b)
        return x.sum() + loss(x, b, penalty)

    np.testing.assert_allclose(differentiate(fitted)(2.0), jax.grad(closed_form)(2.0), rtol=1e-7)


def cube_root(c, **options):
    return jb.minimize(lambda x, c: x**4 / 4 - c * x, 1.0, jb.newton(), args=(c,), **options)


def test_first_and_second_derivative_in_args():
    derivatives = jax.value_and_grad(jax.grad(lambda c: cube_root(c).params))
    assert jax.jit(derivatives)(8.0) == pytest.approx((1 / 12, -1 / 144), rel=1e-4)


@both_modes
def test_a_run_that_did_not_converge_has_no_derivative(differentiate):
    assert jnp.isnan(differentiate(lambda c: cube_root(c, max_steps=1).params)(8.0))


def test_a_failed_run_that_is_masked_out_spoils_no_other():
    def total(c):
        results = jax.vmap(lambda steps: cube_root(c, max_steps=steps))(jnp.array([1, 50]))
        return jnp.where(results.converged, results.params, 0).sum()

    assert jax.grad(total)(8.0) == pytest.approx(1 / 12)


@both_modes
def test_an_infinite_derivative_is_not_given_as_a_small_one(differentiate):
    assert not abs(differentiate(lambda c: cube_root(c).params)(0.0)) < 1e6


@both_modes
def test_an_ill_conditioned_derivative_is_right_or_nan(differentiate):
    def top_coefficient(c, offset):
        t = offset + jnp.linspace(0, 1, 30)
        fit = jb.LeastSquares(lambda p: p[0] + p[1] * t + p[2] * t * t - c * (t - offset) ** 2)
        return jb.minimize(fit, jnp.zeros(3)).params[2]

    slopes = jax.vmap(differentiate(top_coefficient), (None, 0))(1.0, jnp.geomspace(1, 150, 40))
    assert np.isfinite(slopes[:10]).all()
    assert not (abs(slopes - 1) > 0.05).any()  # A solve passes with a correction of up to 3%.


def test_a_traced_setting_of_the_optimizer_has_no_effect_on_the_solution():
    def solution(rate, c):
        return jb.minimize(lambda x: jnp.cosh(x - c), 0.0, jb.sgd(rate)).params

    assert jax.grad(solution, (0, 1))(0.5, 1.0) == pytest.approx((0, 1))


TIMES = jnp.linspace(0.2, 3, 8)


def ode_fit(adjoint):
    def residuals(p):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, u, k: -k * u),
            diffrax.Heun(),
            0,
            3,
            0.01,
            p[0],
            args=p[1],
            saveat=diffrax.SaveAt(ts=TIMES),
            adjoint=adjoint,
            max_steps=320,
        )
        return solution.ys - 2 * jnp.exp(-0.7 * TIMES)

    return jb.LeastSquares(residuals)


@pytest.mark.parametrize(
    "adjoint",
    [diffrax.RecursiveCheckpointAdjoint(), diffrax.ForwardMode()],
    ids=["default", "forward"],
)
@pytest.mark.parametrize("name", ["levenberg_marquardt", "trust_region"])
@pytest.mark.slow
def test_a_fit_through_diffrax(name, adjoint):
    result = jb.minimize(ode_fit(adjoint), jnp.ones(2), getattr(jb, name)())
    assert result.converged
    np.testing.assert_allclose(result.params, [2, 0.7], rtol=1e-3)


def forward_only_exp(x):
    def add_term(carry):
        count, term, total = carry
        return count + 1, term * x / count, total + term

    return jax.lax.while_loop(lambda carry: carry[0] < 20, add_term, (1.0, 1 + 0 * x, 0 * x))[2]


@jax.custom_vjp
def opaque_exp(x):
    """Reverse mode, and only once: JAX cannot see into its rule."""
    return jnp.exp(x)


opaque_exp.defvjp(
    lambda x: (opaque_exp(x), x),
    lambda x, u: (
        jax.pure_callback(lambda x, u: np.exp(x) * u, x, x, u, vmap_method="broadcast_all"),
    ),
)


@pytest.mark.parametrize("exp", [forward_only_exp, opaque_exp], ids=["forward", "reverse"])
@pytest.mark.parametrize("name", DIRECTIONS + OTHER_METHODS)
def test_every_method_works_with_one_mode_of_differentiation(name, exp):
    fit = jb.LeastSquares(lambda x: exp(x) - jnp.array([2.0, 3.0]))
    result = jb.minimize(fit, jnp.zeros(2), getattr(jb, name)())
    assert result.converged
    np.testing.assert_allclose(result.params, np.log([2, 3]), rtol=1e-4)


@pytest.mark.parametrize(
    ("exp", "differentiate"), [(forward_only_exp, jax.jacfwd), (reverse_only_exp, jax.grad)]
)
def test_the_derivative_of_a_solution_in_the_mode_that_the_code_has(exp, differentiate):
    def logarithm(c):
        return jb.minimize(jb.LeastSquares(lambda x: exp(x) - c), 0.0).params

    assert differentiate(logarithm)(2.0) == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize("flag", ["jax_custom_vjp3", "jax_remat3"])
def test_custom_rules_under_the_coming_implementations(flag):
    before = getattr(jax.config, flag)
    jax.config.update(flag, True)
    try:
        exp = jax.custom_vjp(lambda x: jnp.exp(x))
        exp.defvjp(lambda x: (exp(x),) * 2, lambda y, u: (y * u,))
        result = jb.minimize(jb.LeastSquares(lambda x: exp(jax.checkpoint(jnp.sinh)(x)) - 2), 0.0)
    finally:
        jax.config.update(flag, before)
    assert result.converged
    assert result.params == pytest.approx(np.arcsinh(np.log(2)))


def test_the_mode_can_be_set():
    with pytest.raises(ValueError, match="Reverse-mode"):
        jb.minimize(jb.Objective(lambda x: forward_only_exp(x) - x, mode="reverse"), 1.0)
    with pytest.raises(ValueError, match="Unknown mode"):
        jb.LeastSquares(jnp.sin, mode="backward")
