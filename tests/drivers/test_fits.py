"""`curve_fit`, `covariance`, the robust losses and `root`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxopt_book as jb

RNG = np.random.default_rng(0)
X = np.linspace(60, 3000, 40)
TRUTH, START = np.array([80.0, 400, 20]), np.array([50.0, 300, 10])
SIGMA = RNG.uniform(0.5, 2, len(X))


def decay(p, x, exp=jnp.exp):
    return p[0] * exp(-x / p[1]) + p[2]


Y = decay(TRUTH, X, np.exp) + SIGMA * RNG.normal(size=len(X))
CORRELATED = np.outer(SIGMA, SIGMA) * 0.5 ** abs(np.subtract.outer(*[np.arange(len(X))] * 2))


@pytest.mark.parametrize(
    ("sigma", "absolute_sigma"), [(None, False), (SIGMA, False), (SIGMA, True), (CORRELATED, True)]
)
def test_values_and_covariance_agree_with_scipy(sigma, absolute_sigma):
    params, covariance = scipy.optimize.curve_fit(
        lambda x, *p: decay(p, x, np.exp), X, Y, START, sigma, absolute_sigma
    )
    fit = jb.curve_fit(decay, X, Y, START, sigma, absolute_sigma)
    errors = np.sqrt(covariance.diagonal())
    assert fit.converged
    np.testing.assert_allclose(fit.params, params, rtol=1e-4)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-3)
    np.testing.assert_allclose(fit.stderr, errors, rtol=1e-3)
    np.testing.assert_allclose(fit.correlation, covariance / np.outer(errors, errors), atol=1e-3)


def test_nists_certified_errors_for_danwood(x64):
    x = [1.309, 1.471, 1.490, 1.565, 1.611, 1.680]
    y = [2.138, 3.421, 3.597, 4.340, 4.882, 5.660]
    fit = jb.curve_fit(
        lambda b, x: b[0] * x ** b[1], x, y, [1, 5], bounds=([0, 0], np.array([9, 9]))
    )
    np.testing.assert_allclose(fit.stderr, [1.8281973860e-02, 5.1726610913e-02], rtol=1e-7)


@pytest.mark.parametrize("loss", ["linear", "soft_l1"])
@pytest.mark.slow
def test_intervals_cover_the_truth_as_often_as_they_say(loss):
    rng, x = np.random.default_rng(1), np.linspace(60, 3000, 200)
    noise = rng.normal(size=(1000, 200)) if loss == "linear" else rng.standard_t(2, (1000, 200))
    fits = jax.vmap(lambda y: jb.curve_fit(decay, x, y, START, bounds=(0, None), loss=loss))(
        decay(TRUTH, x) + noise
    )
    assert "1,000 of 1,000 converged" in repr(fits)
    covered = np.mean(abs(fits.params - TRUTH) < 1.97 * fits.stderr, 0)
    np.testing.assert_allclose(covered, 0.95, atol=0.025)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy", "arctan"])
@pytest.mark.slow
def test_robust_fits_agree_with_scipy(loss, x64):
    x = X.copy()  # Or JAX would reuse its float32 copy.
    y = Y + 30 * (np.arange(len(X)) % 7 == 3)
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)
    expected = scipy.optimize.least_squares(
        lambda p: decay(p, X, np.exp) - y, TRUTH, loss=loss, f_scale=2, **tight
    )
    by_point = jb.PerExample(lambda p, xy: decay(p, xy[0]) - xy[1], (x, y))
    residuals = by_point if loss == "huber" else lambda p, y: decay(p, x) - y
    objective = jb.LeastSquares(residuals, loss=loss, loss_scale=2)
    result = jb.minimize(objective, TRUTH, kwargs={} if loss == "huber" else {"y": y})
    assert result.converged
    np.testing.assert_allclose(result.params, expected.x, rtol=1e-6)
    assert result.value == pytest.approx(expected.cost, rel=1e-10)
    curvature = jax.hessian(jb.LeastSquares(lambda r: r, loss=loss))
    np.testing.assert_allclose(curvature(jnp.array([0, 1e-9])), np.eye(2), atol=1e-9)


@pytest.mark.parametrize("points", [40, 1000])
def test_a_flat_line_from_a_hopeless_start_is_no_success(points):
    x = np.linspace(60, 3000, points)
    fit = jb.curve_fit(decay, x, decay(TRUTH, x), np.ones(3))
    assert not fit.converged
    assert fit.stderr[1] == np.inf
    assert "params[1]" in fit.message


def test_parameters_that_only_act_together_are_named_and_the_others_keep_their_errors():
    def line(p, x):
        return p["gain"] * p["slope"] * x + p["offset"]

    fit = jb.curve_fit(line, X, Y, {"gain": 1, "slope": 2, "offset": 0}, 1.0, True)
    assert fit.result.converged
    assert not fit.converged
    assert (fit.stderr["gain"], fit.stderr["slope"]) == (np.inf, np.inf)
    assert fit.stderr["offset"] == pytest.approx(
        np.polyfit(X, Y, 1, cov="unscaled")[1][1, 1] ** 0.5, rel=1e-4
    )
    assert "do not determine gain, slope" in str(fit)


def test_the_table_shows_values_errors_and_bounds():
    def model(p, x):
        return decay([p["height"], p["time"], p["level"]], x)

    start, bounds = (
        {"height": 1, "time": 300, "level": 30},
        ({"height": 80, "level": 22}, {"height": 80}),
    )
    fit = jb.curve_fit(model, X, Y, start, SIGMA, bounds=bounds)
    value, error, correlation = map(
        float, (fit.params["time"], fit.stderr["time"], fit.correlation[2, 1])
    )
    _, height, level, time, chi_square, _ = (line.split() for line in str(fit).splitlines())
    assert height == ["height", "80", "fixed"]
    assert level[4:7] == ["at", "lower", "bound"]
    assert float(time[1]) == pytest.approx(value, abs=0.1 * error)
    assert float(time[3]) == pytest.approx(error, rel=0.05)
    assert float(time[4]) == pytest.approx(correlation, abs=0.006)
    expected = np.sum(((model(fit.params, X) - Y) / SIGMA) ** 2) / 38
    assert float(chi_square[2].strip(",")) == pytest.approx(float(expected), rel=1e-3)


def test_errors_hold_in_tiny_units_and_for_exact_data():
    usual = jb.curve_fit(decay, X, Y, START)
    units = np.array([1e-20, 1e-9, 1e-20])
    tiny = jb.curve_fit(decay, X * 1e-9, Y * 1e-20, START * units)
    np.testing.assert_allclose(tiny.stderr / units, usual.stderr, rtol=1e-3)
    exact = jb.curve_fit(decay, X, decay([80, 400, 0], X, np.exp), START * [1, 1, 0])
    assert exact.converged
    assert exact.stderr.max() < 1e-3


@pytest.mark.slow
def test_values_and_errors_can_be_differentiated(x64):
    def outcome(shift):
        fit = jb.curve_fit(
            decay, X, Y.copy() + shift * np.cos(X), START, bounds=(0, [None, None, 19])
        )
        return jnp.stack([fit.params[1], fit.stderr[1]])

    both = jax.jit(lambda shift: (outcome(shift), jax.jacrev(outcome)(shift)))
    np.testing.assert_allclose(both(0.0)[1], (both(1e-5)[0] - both(-1e-5)[0]) / 2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.where(X == 3000, np.nan, Y)}, r"y\[39\] is NaN"),
        ({"x": {"t": np.where(X < 200, np.inf, X)}}, r"x\['t'\]\[0\], like 1 more, is NaN"),
        ({"y": Y[:-1]}, r"returns shape \(40,\), but y has shape \(39,\)"),
        ({"y": Y[:, None]}, r"but y has shape \(40, 1\)"),
        ({"y": np.ma.masked_greater(Y, 50)}, "masked"),
        ({"sigma": SIGMA * (X > 60)}, r"sigma\[0\] is not positive"),
        ({"sigma": SIGMA[:3]}, r"sigma has shape \(3,\)"),
        ({"sigma": -CORRELATED}, "not positive definite"),
        ({"x": X[:2], "y": Y[:2]}, "2 points cannot determine 3 parameters"),
        ({"loss": "l1"}, "Unknown loss 'l1'"),
        ({"loss_scale": 0}, "loss_scale must be"),
    ],
)
def test_bad_data_are_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        jb.curve_fit(**{"model": decay, "x": X, "y": Y, "start": START} | changes)


def test_covariance_of_a_likelihood_is_its_inverse_information():
    def negative_log_likelihood(p, y):
        return jnp.sum(((y - p["mean"]) / p["sd"]) ** 2 / 2 + jnp.log(p["sd"]))

    best = {"mean": Y.mean(), "sd": Y.std(), "unused": 1.0}
    found = jb.covariance(negative_log_likelihood, best, Y)
    np.testing.assert_allclose(found[:2, :2], np.diag([1, 0.5]) * Y.var() / len(Y), atol=1e-4)
    assert found[2, 2] == np.inf


def freudenstein_roth(x, c=13.0):
    return x[0] - c + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1]


def test_a_local_minimum_is_no_root_and_has_no_derivative():
    def solve(start, c):
        result = jb.root(freudenstein_roth, start, args=(c,))
        return result.params, result

    starts = jnp.array([[6.0, 3], [0.5, -2]])
    slopes, results = jax.vmap(jax.jacfwd(solve, 1, has_aux=True), (0, None))(starts, 13.0)
    assert results.reason.tolist() == ["CONVERGED", "STALLED"]
    np.testing.assert_allclose(results.params[0], [5, 4], rtol=1e-5)
    np.testing.assert_allclose(slopes[0], np.linalg.solve([[1, -10], [1, 42]], [1, 0]), rtol=1e-4)
    assert np.isnan(slopes[1]).all()
    assert "no root" in results.message[1]


@pytest.mark.parametrize(
    ("fn", "start", "settings", "is_root"),
    [
        (lambda x: 1e-15 * (jnp.exp(x) - 3), 0, {}, True),
        (lambda x: x**3, 1, {}, True),
        (lambda x: (jnp.sin(x) - 0.3, jnp.cos(x) - 0.91**0.5), 0, {}, True),
        (lambda x: x**2 - 2, -5, {"bounds": (0.1, None)}, True),
        (lambda x: x**2 - 2, 5, {"bounds": (1.42, None)}, False),
        (lambda x: 1e-15 * (x**2 + 1), 1000, {}, False),
        (lambda x: (x - 1000, x - 1000.1), 0, {}, False),
        (lambda x: (1e6 * (x[0] ** 2 - 2), x[1] ** 2 + 1e-3), [1, 1], {}, False),
    ],
)
@pytest.mark.slow
def test_only_a_zero_counts_whatever_the_units(fn, start, settings, is_root):
    assert jb.root(fn, start, **settings).converged == is_root


@pytest.mark.parametrize(
    "objective",
    [
        lambda x, a: a * x**2 / 2,
        jb.LeastSquares(lambda x, a: jnp.sqrt(a / 2) * x * jnp.ones(2)),
    ],
)
def test_the_covariance_has_a_second_derivative(objective):
    def variance(a):  # 1 / a
        return jb.covariance(objective, 0.0, args=(a,), absolute_sigma=True)[0, 0]

    assert jax.grad(jax.grad(variance))(2.0) == pytest.approx(0.25, rel=1e-5)


@pytest.mark.parametrize("loss", ["cauchy", "huber"])
def test_robust_errors_with_absolute_sigma_match_the_scatter_of_the_estimates(loss):
    x, data = np.linspace(0, 1, 60), np.random.default_rng(0).normal(size=(1000, 60))
    options = {"sigma": 1, "absolute_sigma": True, "loss": loss}
    fits = jax.vmap(lambda y: jb.curve_fit(jnp.polyval, x, y, jnp.zeros(2), **options))(data)
    np.testing.assert_allclose(np.median(fits.stderr[:, 0]), np.std(fits.params[:, 0]), rtol=0.06)
