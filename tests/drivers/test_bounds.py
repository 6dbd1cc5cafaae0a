"""Bounds and the L1 penalty, through `minimize` and `bind`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import sklearn.linear_model

import jaxopt_book as jb
from benchmarks.verdict_problems import BOUNDED
from benchmarks.verdicts import Reference, tally

RNG = np.random.default_rng(0)
A = RNG.normal(size=(30, 12)) + 0.7 * RNG.normal(size=(30, 1))
Y = A @ RNG.normal(size=12) + 0.1 * RNG.normal(size=30)
# Copies, or JAX would reuse its float32 ones in the tests that turn x64 on.
LINEAR = jb.LeastSquares(lambda w: A.copy() @ w - Y.copy())
METHODS = {
    name: getattr(jb, name)
    for name in ("lbfgs", "bfgs", "ssbroyden", "conjugate_gradient", "newton", "newton_cg")
} | {
    "trust_region": jb.trust_region,
    "trust_region by CG": lambda: jb.trust_region("cg"),
    "levenberg_marquardt": jb.levenberg_marquardt,
    "matrix-free": lambda: jb.levenberg_marquardt(memory_limit_gb=0),
}
OTHERS = {
    "nesterov": lambda: jb.nesterov(2e-3),
    "hessian_free": jb.hessian_free,
    "optax.lbfgs": optax.lbfgs,
    "clipped": lambda: optax.chain(optax.clip_by_global_norm(5.0), jb.trust_region()),
}


def valley(p):
    return jnp.stack([10 * (p["y"] - p["x"][0] ** 2), 1 - p["x"][0], p["x"][1] - 3, p["x"][2] - 5])


@pytest.mark.parametrize("name", METHODS | OTHERS)
def test_lands_exactly_on_its_bounds_and_never_looks_outside(name):
    seen, lower, upper = [], np.float32([-2, 0.3, 0.7]), np.float32([0.5, 2.1, 0.7])

    def residuals(p):
        jax.debug.callback(lambda x: seen.append(np.array(x)), p["x"])
        return valley(p)

    start, bounds = {"x": jnp.array([-1.2, -9, 0]), "y": 1.0}, ({"x": lower}, {"x": upper})
    optimizer, steps = (METHODS | OTHERS)[name](), 100 if name in METHODS else 3000
    result = jb.minimize(
        jb.LeastSquares(residuals), start, optimizer, bounds=bounds, max_steps=steps
    )
    assert result.converged
    np.testing.assert_array_equal(result.params["x"], upper)
    assert result.params["y"] == pytest.approx(0.25, abs=1e-4)
    assert result.active["x"].tolist() == [1, 1, -1]
    assert result.active["y"] == 0
    assert np.all((lower <= seen) & (seen <= upper))


@pytest.mark.parametrize("name", ["lbfgs", "newton", "trust_region", "levenberg_marquardt"])
def test_non_negative_least_squares_agrees_with_scipy(name, x64):
    expected = scipy.optimize.nnls(A, Y)[0]
    result = jb.minimize(LINEAR, jnp.ones(12), METHODS[name](), bounds=(0, None))
    assert result.converged
    assert result.steps < (60 if name == "lbfgs" else 15)
    np.testing.assert_allclose(result.params, expected, atol=1e-9)
    np.testing.assert_array_equal(result.params == 0, expected == 0)


@pytest.mark.parametrize(
    ("optimizer", "positive"),
    [
        (None, False),
        (None, True),
        (jb.lbfgs(), False),
        (jb.levenberg_marquardt(), True),
        (jb.momentum(2e-3), False),
    ],
)
def test_lasso_with_a_free_intercept_agrees_with_scikit_learn(optimizer, positive):
    model = sklearn.linear_model.Lasso(0.3, positive=positive, tol=1e-12).fit(A, Y)
    result = jb.minimize(
        jb.LeastSquares(lambda p: A @ p["w"] + p["b"] - Y),
        {"w": jnp.full(12, -0.5), "b": 0.0},
        optimizer,
        l1={"w": 0.3 * len(Y)},
        bounds=({"w": 0}, None) if positive else None,
    )
    assert result.converged
    assert 0 < np.count_nonzero(model.coef_) < 12
    np.testing.assert_array_equal(result.params["w"] == 0, model.coef_ == 0)
    np.testing.assert_allclose(result.params["w"], model.coef_, atol=1e-4)
    total = np.sum((model.predict(A) - Y) ** 2) / 2 + 0.3 * len(Y) * abs(model.coef_).sum()
    assert result.value == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize("optimizer", [jb.lbfgs(), jb.levenberg_marquardt(), jb.sgd(3e-3)])
def test_bind_stays_inside_and_reaches_the_same_point(optimizer):
    settings = {"bounds": (1e-9, 0.7), "l1": 0.5}
    tx = jb.bind(optimizer, LINEAR, **settings)

    def step(carry, _):
        w, state = carry
        value, grad = jax.value_and_grad(LINEAR)(w)
        updates, state = tx.update(grad, state, w, value=value, grad=grad)
        return (w + updates, state), w + updates

    start = jnp.full(12, 5.0)
    (end, state), path = jax.lax.scan(step, (start, tx.init(start)), length=600)
    expected = scipy.optimize.minimize(
        lambda w: np.sum((A @ w - Y) ** 2) / 2 + 0.5 * w.sum(),
        np.zeros(12),
        bounds=[(0, 0.7)] * 12,
        tol=1e-14,
    ).x
    assert np.all((np.float32(1e-9) <= path) & (path <= np.float32(0.7)))
    np.testing.assert_allclose(end, expected, atol=1e-4)
    np.testing.assert_array_equal(end == np.float32(1e-9), expected == 0)
    if hasattr(state, "value"):
        chex.assert_trees_all_close(
            (state.value, state.grad), jax.value_and_grad(LINEAR)(end), atol=1e-3
        )


def test_a_frozen_leaf_and_a_masked_method_keep_to_the_bounds():
    def loss(p):
        return jnp.sum((p["a"] - p["b"] - jnp.array([1.0, -1])) ** 2) + p["b"] ** 2

    tx = optax.selective_transform(jb.bfgs(), freeze_mask={"a": False, "b": True})
    result = jb.minimize(loss, {"a": jnp.ones(2), "b": 0.5}, tx, bounds=(0, 9), l1=0.2)
    assert result.converged
    chex.assert_trees_all_close(result.params, {"a": jnp.array([1.4, 0]), "b": 0.5}, atol=1e-6)


@pytest.mark.slow
def test_derivatives_in_the_data_the_bounds_and_the_penalty():
    def solution(settings):
        c, upper, l1 = settings

        def loss(x):
            return ((x[0] - c) ** 2 + (x[1] - x[0]) ** 2 + (x[2] - 0.01 * c) ** 2) / 2

        return jb.minimize(loss, jnp.ones(3), bounds=(None, [upper, None, None]), l1=l1).params

    # With the bound active x = (upper, upper - l1, 0), and without it (c - 2 l1, c - 3 l1, 0).
    expected = [[[0, 1, 0], [0, 1, -1], [0, 0, 0]], [[1, 0, -2], [1, 0, -3], [0, 0, 0]]]
    settings = jnp.array([[3, 2, 0.1], [3, 7, 0.1]])
    for jacobian in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(
            jax.jit(jax.vmap(jacobian(solution)))(settings), expected, atol=1e-5
        )


@pytest.mark.slow
def test_the_derivative_of_a_bounded_fit_in_its_lower_bound_matches_differences(x64):
    value = jax.jit(
        jax.value_and_grad(
            lambda low: jb.minimize(LINEAR, jnp.ones(12), bounds=(low, None)).params @ A[0]
        )
    )
    slope = (value(1e-6)[0] - value(-1e-6)[0]) / 2e-6
    assert value(0.0)[1] == pytest.approx(float(slope), rel=1e-6)


@pytest.mark.parametrize("name", ["lbfgs", "trust_region"])
def test_bounds_at_the_edge_of_the_domain(name):
    """The first slope is infinite on its bound, and so is the second loss."""

    def loss(x):
        return jnp.sqrt(x[0]) + x[1] - 1e-3 * jnp.log(x[1])

    result = jb.minimize(loss, jnp.ones(2), METHODS[name](), bounds=(0, None))
    assert result.converged
    assert result.params.tolist() == [0, pytest.approx(1e-3, rel=1e-3)]


def test_a_linear_loss_ends_in_a_corner_and_an_open_side_is_no_success():
    def solve(upper):
        return jb.minimize(lambda x: x[0] - x[1], jnp.zeros(2), bounds=(-3, upper), max_steps=50)

    assert solve(4.0).converged
    assert solve(4.0).params.tolist() == [-3, 4]
    assert not solve(np.inf).converged


def test_the_verdict_sets_free_what_only_a_neighbours_rounding_holds():
    """At the start, the gradient holds x0 on its bound and is within rounding for x1."""

    def residuals(x):
        return jnp.stack([1e4 * (x[0] + (x[1] - 1000)) + 0.25, 10 * (x[0] - 5)])

    start = jnp.array([0.0, 1000])
    result = jb.minimize(jb.LeastSquares(residuals), start, bounds=([0, None], None), max_steps=0)
    assert not result.converged
    assert result.remaining == pytest.approx(1250, rel=0.05)


@pytest.mark.parametrize("family", ["bounded peak", "bounded regression"])
@pytest.mark.slow
def test_bounded_problems_in_raw_units_are_solved_and_called_so(family):
    counts = tally(Reference(BOUNDED[family], range(8)), "default", "float32")
    assert counts["solved"] == counts["runs"]


@pytest.mark.slow
def test_bfgs_does_not_creep_up_to_a_bound_in_raw_units():
    counts = tally(Reference(BOUNDED["bounded regression"], range(112, 122)), "bfgs", "float64")
    assert counts["solved"] == counts["runs"]


@pytest.mark.slow
def test_bounds_and_fits_hold_under_strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        result = jb.minimize(
            lambda x: jnp.cosh(x - 3).sum(), jnp.ones(2), bounds=(0, 2), l1=[0.1, 20]
        )
        fit = jb.curve_fit(
            jnp.polyval, [0, 1, 2], [1, 3, 5], jnp.ones(2), loss="huber", bounds=(0, 9)
        )
    assert result.params.tolist() == [2, 0]
    np.testing.assert_allclose(fit.params, [2, 1], rtol=1e-5)


def test_a_continued_run_keeps_its_bounds():
    first = jb.minimize(LINEAR, jnp.ones(12), jb.lbfgs(), bounds=(0, None), max_steps=2)
    assert jb.minimize(LINEAR, first, jb.lbfgs()).params.min() == 0


def test_large_fits_go_without_a_matrix_in_their_own_units():
    size = 30_000
    truth = np.geomspace(1e-3, 1e3, size, dtype="f")

    def residuals(x):
        return (x / truth) ** 3 - 1, jnp.diff(x / truth)

    result = jb.minimize(jb.LeastSquares(residuals), jnp.asarray(2 * truth))
    assert (result.method, result.reason) == ("levenberg_marquardt", "CONVERGED")
    np.testing.assert_allclose(result.params, truth, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": ({"w": [0, 3]}, 2)}, r"lower bound of params\['w'\]\[1\] is above .*3 and 2"),
        ({"bounds": (0, {"b": np.nan})}, r"upper bound of params\['b'\] is NaN"),
        (
            {"bounds": ({"w": np.zeros(3)}, None)},
            r"params\['w'\] must .* \(2,\), but got shape \(3,\)",
        ),
        ({"bounds": ({"W": 0}, None)}, r"has entries \['W'\]"),
        ({"bounds": [(0, 1), (2, 3)]}, r"tuple \(lower, upper\)"),
        ({"bounds": 0}, r"tuple \(lower, upper\)"),
        ({"l1": {"w": -1}}, r"l1 for params\['w'\]\[0\] is not finite and at least 0"),
    ],
)
def test_bad_bounds_are_refused_by_leaf(settings, message):
    params = {"w": jnp.ones(2), "b": 1.0}
    with pytest.raises((TypeError, ValueError), match=message):
        jb.minimize(lambda p: p["b"], params, **settings)
    with pytest.raises((TypeError, ValueError), match=message):
        jb.bind(jb.adam(), lambda p: p["b"], **settings).init(params)


def test_traced_bounds_that_cross_are_no_success():
    solve = jax.vmap(lambda low: jb.minimize(jnp.cosh, 0.5, jb.sgd(0.5), bounds=(low, 2.0)))
    assert solve(jnp.array([1.0, 3.0])).reason.tolist() == ["CONVERGED", "NON_FINITE"]


@pytest.mark.parametrize(("name", "factor"), [("lbfgs", 0.5), ("newton", 0.1)])
def test_a_scaled_step_still_reaches_its_bounds(name, factor):
    tx = optax.chain(METHODS[name](), optax.scale(factor))
    expected = scipy.optimize.lsq_linear(A, Y, (0, 0.7), method="bvls")
    assert set(expected.active_mask) == {-1, 0, 1}
    result = jb.minimize(LINEAR, jnp.full(12, 0.3), tx, bounds=(0, 0.7))
    assert result.converged
    np.testing.assert_array_equal(result.active, expected.active_mask)
    np.testing.assert_allclose(result.params, expected.x, atol=1e-3)


def test_a_scaled_step_reaches_its_bound_through_bind_and_wrappers():
    def loss(p):
        return (p["a"] - 3) ** 2 + (p["a"] - p["b"]) ** 2

    inner = optax.masked(optax.chain(jb.lbfgs(), optax.scale(0.5)), {"a": True, "b": False})
    tx = optax.apply_if_finite(optax.chain(inner, optax.freeze({"a": False, "b": True})), 3)
    tx, params = jb.bind(tx, loss, bounds=(None, {"a": 1})), {"a": 0.0, "b": 2.0}
    state = tx.init(params)
    for _ in range(3):
        updates, state = tx.update(jax.grad(loss)(params), state, params)
        params = optax.apply_updates(params, updates)
    assert params == {"a": 1, "b": 2}
    chex.assert_trees_all_equal_structs(state, tx.init(params))
