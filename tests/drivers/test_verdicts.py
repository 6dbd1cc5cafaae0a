"""`converged` is true at the answer and nowhere else, in float32 and the problem's own units."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxopt_book as jb
from benchmarks import verdicts
from benchmarks.verdict_problems import FAMILIES

ROSENBROCK = jb.problems.rosenbrock().value_fn
GRADIENT_METHODS = {"lbfgs": jb.lbfgs(), "bfgs": jb.bfgs(), "cg": jb.conjugate_gradient()}


def fit_to_exact_data(model, truth):
    data = model(np.array(truth))
    return jb.LeastSquares(lambda p: model(p) - data)


def assert_finds(result, truth, rtol=1e-3):
    assert result.converged, result
    np.testing.assert_allclose(result.params, truth, rtol=rtol)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_few_seeds_of_the_verdict_table(name):
    reference = verdicts.Reference(FAMILIES[name], range(1000, 1008))
    default, lbfgs = (verdicts.tally(reference, m, "float32") for m in ("default", "lbfgs"))
    assert default["false"] == lbfgs["false"] == 0
    assert default["solved"] == default["right"]
    assert lbfgs["solved"] >= lbfgs["right"] - 1  # A stall can end just inside what is right.
    # The loss of "counts" is so large that its rounding is worth more than 0.03 standard errors.
    assert default["solved"] == 8 or (
        name == "counts" and default["solved"] + default["between"] > 4
    )


@pytest.mark.parametrize("optimizer", [None, jb.trust_region()])
def test_a_small_peak_far_from_the_origin(optimizer):
    x, truth = np.linspace(6550, 6576, 300), [1e-3, 6563, 2]
    fit = fit_to_exact_data(lambda p: p[0] * jnp.exp(-(((x - p[1]) / p[2]) ** 2) / 2), truth)
    result = jb.minimize(fit, jnp.array([7.5e-4, 6562, 3]), optimizer)
    assert_finds(result, truth)
    assert result.params[1] == pytest.approx(6563, abs=2e-3)


@pytest.mark.parametrize(
    ("optimizer", "shift", "dtype"),
    [(jb.lbfgs(), 1e3, "float32"), (jb.newton(), 1e4, "float32"), (jb.lbfgs(), 1.7e9, "float64")],
)
def test_rosenbrock_far_from_the_origin(optimizer, shift, dtype):
    with verdicts.precision(dtype):
        start = shift + jnp.array([-1.2, 1])
        result = jb.minimize(lambda x: ROSENBROCK(x - shift), start, optimizer)
        assert result.converged
        assert result.value < 1e3 * (shift * np.finfo(dtype).eps) ** 2


def test_regression_on_raw_features_is_that_of_lstsq():
    family = FAMILIES["regression"]
    for seed in range(100):
        (features, y), start, *_ = family.draw(np.random.default_rng(seed))
        result = jb.minimize(family.objective, start, args=((features, y),))
        assert result.converged
        assert result.value == pytest.approx(np.linalg.lstsq(features, y)[1][0] / 100, rel=1e-4)


@pytest.mark.parametrize("plain", [False, True])
def test_the_unit_of_a_parameter_changes_nothing(plain):
    x = np.linspace(0, 1, 40)
    for unit in 10.0 ** -np.arange(2, 17, 2):
        truth = [2.6 * unit, 2200, 5200]
        fit = fit_to_exact_data(lambda p, unit=unit: p[2] + p[1] * jnp.exp(-p[0] / unit * x), truth)
        objective = jb.Objective(fit) if plain else fit
        assert_finds(jb.minimize(objective, jnp.array([2 * unit, 2000, 5400])), truth)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_impedance_in_ohms_and_farads(dtype):
    w, truth = 2 * np.pi * np.geomspace(1, 1e5, 40), [1e9, 1e-12]
    with verdicts.precision(dtype):
        fit = fit_to_exact_data(lambda p: p[0] / (1 + 1j * w * p[0] * p[1]), truth)
        assert_finds(jb.minimize(fit, jnp.array([5e8, 3e-12])), truth)


def test_arrhenius_from_ones():
    kelvin, truth = np.linspace(330, 373, 14), [4e7, -4900]
    fit = fit_to_exact_data(lambda p: p[0] * jnp.exp(p[1] / kelvin), truth)
    assert_finds(jb.minimize(fit, jnp.ones(2)), truth)


def planck_fit():
    hertz = np.linspace(35e9, 590e9, 40)
    factor, quantum = 2 * 6.626e-34 * hertz**3 / 2.998e8**2, 6.626e-34 * hertz / 1.381e-23
    return fit_to_exact_data(lambda kelvin: factor / jnp.expm1(quantum / kelvin), 2.725)


def test_residuals_whose_squares_underflow():
    assert_finds(jb.minimize(planck_fit(), 1.0), 2.725, rtol=1e-5)


@pytest.mark.parametrize("optimizer", [jb.lbfgs(), jb.trust_region()])
def test_a_loss_that_underflows_is_right_or_asks_for_rescaling(optimizer):
    result = jb.minimize(planck_fit(), 1.0, optimizer)
    if result.converged:
        assert_finds(result, 2.725, rtol=1e-5)
    else:
        assert "Rescale" in result.message


def hill_fit(power):
    dose = np.r_[0, np.geomspace(0.1, 100, 11)]

    def model(p):
        u = (dose / p["half"]) ** p["power"]
        return p["top"] * u / (1 + u)

    data = model({"top": 10.0, "half": 4.0, "power": power})
    return jb.LeastSquares(lambda p: model(p) - data), {"top": 1.0, "half": 1.0, "power": 1.0}


def test_a_nan_gradient_beyond_the_point_is_named():
    result = jb.minimize(*hill_fit(0.8))
    assert not result.converged
    assert "beyond this point" in result.message
    assert "params['half'] is NaN" in result.message


@pytest.mark.parametrize("optimizer", [None, jb.trust_region()])
def test_a_nan_hessian_is_no_obstacle(optimizer):
    fit, start = hill_fit(1.5)
    result = jb.minimize(fit, start | {"power": 1.3}, optimizer)
    assert result.converged
    assert result.params["power"] == pytest.approx(1.5, rel=1e-4)


def test_matrix_products_are_in_full_precision_unless_the_user_chose():
    random = np.random.default_rng(0)
    a, y = random.normal(size=(50, 4)), random.normal(size=50)

    def as_on_a_tpu(x):
        is_full = jax.config.jax_default_matmul_precision == "highest"
        return (a @ x if is_full else a @ jax.lax.reduce_precision(x, 8, 7)) - y

    def solve():
        return jb.minimize(jb.LeastSquares(as_on_a_tpu), jnp.zeros(4), max_steps=20)

    assert_finds(solve(), np.linalg.lstsq(a, y)[0], rtol=1e-4)
    lowered = jax.jit(lambda: solve().params).lower().as_text()
    assert all("HIGHEST" in line for line in lowered.splitlines() if "dot_general" in line)
    with jax.default_matmul_precision("bfloat16"):
        assert abs(solve().params / np.linalg.lstsq(a, y)[0] - 1).max() > 1e-4


@pytest.mark.parametrize(
    ("times", "dtype"),
    [
        (1.7e9 + np.arange(60.0), "float32"),
        (np.c_[np.ones(60), 1.7e9 + np.arange(60.0)], "float32"),
        (1_700_000_000_000 + np.arange(60), "int32"),
        (1e50 * np.arange(60.0), "float32"),
        (1e-50 * np.arange(60.0), "float32"),
    ],
)
def test_data_that_32_bits_cannot_hold_is_named(times, dtype):
    def loss(x, y, t):
        return jnp.sum((x * t.T - y) ** 2)

    with pytest.raises(ValueError, match=rf"args\[1\] cannot be held in {dtype}"):
        jb.minimize(loss, 0.0, args=(np.ones(60), times))
    with pytest.raises(ValueError, match=r"kwargs\['t'\]"):
        jb.diagnose(loss, 0.0, kwargs={"y": 1.0, "t": times})


def test_data_that_32_bits_hold_well_enough_is_taken():
    shares = np.random.default_rng(0).dirichlet(np.ones(9), 60).sum(1)
    gaps = np.r_[np.nan, np.inf, np.arange(58.0)]
    data = shares, 1.7e9 + 600 * np.arange(60.0), np.exp(-np.arange(400.0)), gaps, 1e-60
    assert jb.minimize(lambda x, *_: (x - 1) ** 2, 0.0, jb.sgd(0.5), args=data).converged


@pytest.mark.parametrize("optimizer", [None, jb.levenberg_marquardt(), jb.hessian_free(None)])
def test_a_subclass_with_its_own_loss_is_minimized_as_that(optimizer):
    class Penalized(jb.LeastSquares):
        def __call__(self, x, weight):
            return super().__call__(x) + weight * x**2 / 2

    result = jb.minimize(Penalized(lambda x: x - 3), 0.0, optimizer, kwargs={"weight": 2.0})
    assert_finds(result, 1)


@pytest.mark.parametrize("optimizer", [None, jb.lbfgs()])
def test_a_huge_constant_neither_stops_a_run_nor_passes_a_wrong_point(optimizer):
    start, loss = jnp.array([-1.2, 1.0]), lambda x: 1e9 + ROSENBROCK(x)
    assert_finds(jb.minimize(loss, start, optimizer), 1)
    assert jb.minimize(loss, start, optimizer, max_steps=3).reason == "MAX_STEPS"


@pytest.mark.parametrize("optimizer", [None, jb.lbfgs()])
@pytest.mark.parametrize("centre", [0.0, 7.0])
def test_a_singular_minimum_converges(optimizer, centre):
    result = jb.minimize(lambda x: jnp.sum((x - centre) ** 4), jnp.array([1.0, -2.0]), optimizer)
    assert result.converged
    np.testing.assert_allclose(result.params, centre, atol=1e-4)


@pytest.mark.parametrize("optimizer", [None, jb.lbfgs()])
def test_a_fit_with_parameters_to_spare_converges_and_says_so(optimizer):
    t = np.linspace(0, 1, 40)
    fit = jb.LeastSquares(
        lambda p, y: p[0] * p[1] * jnp.exp(p[2] - p[3] * t) + p[4] + 0.3 * p[5] - y
    )
    ys = 3 * np.exp(-4 * t) + 0.05 * np.random.default_rng(0).normal(size=(50, 40))
    results = jax.vmap(lambda y: jb.minimize(fit, jnp.ones(6), optimizer, args=(y,)))(ys)
    assert results.converged.all()
    np.testing.assert_allclose(results.params[:, 3], 4, rtol=0.1)
    assert all("not all determined" in message for message in results.message)


@pytest.mark.parametrize("plain", [False, True])
def test_the_far_end_of_an_endless_valley_is_not_a_minimum(plain):
    """With a negative rate, a decay tends to a straight line as its other parameters grow."""
    t = np.linspace(0, 1, 60)
    fit = fit_to_exact_data(lambda p: p[0] * jnp.exp(-p[1] * t) + p[2], [1.0, 4, 2])
    loss, starts = jb.Objective(fit) if plain else fit, ([-3, -0.2, c] for c in (5.5, 5.6, 5.7))
    results = [jb.minimize(loss, jnp.array(start), jb.trust_region()) for start in starts]
    assert not any(result.converged for result in results)
    # About one run in a hundred stalls on rounding before the valley is flat.
    assert sum("run off along a valley" in result.message for result in results) >= 2


def test_a_plateau_on_which_a_parameter_has_lost_its_effect_is_not_a_minimum():
    t = np.linspace(1, 5, 20)
    fit = fit_to_exact_data(lambda p: p[0] * (1 - jnp.exp(-p[1] * t)), [5.0, 0.3])
    # Steps on the height alone, after one leap of the rate to where its exponential is zero.
    leap = optax.stateless(lambda g, p: jnp.array([-0.04 * g[0], 200 - p[1]]))
    result = jb.minimize(fit, jnp.ones(2), leap)
    assert not result.converged
    assert "plateau" in result.message


def test_a_saddle_that_a_symmetric_start_leads_to_is_not_a_minimum():
    def loss(x):
        return (x[0] + x[1] - 3) ** 2 + (x[0] ** 2 + x[1] ** 2 - 9) ** 2

    result = jb.minimize(loss, jnp.ones(2), jb.sgd(0.01))
    assert result.reason == "STALLED"
    assert "saddle" in result.message
    assert jb.minimize(loss, result.params).value < 1e-10


def test_rounding_that_curves_down_across_a_spring_is_no_saddle():
    def solve(rest):
        atoms = jnp.array([[0.0, 0.0], [2.0, 0.0]])
        return jb.minimize(lambda x: (jnp.linalg.norm(x[1] - x[0]) - rest) ** 2, atoms, jb.lbfgs())

    assert jax.vmap(solve)(jnp.linspace(0.5, 1.9, 50)).converged.all()


def test_a_singular_minimum_of_a_fit_converges():
    def powell(x):
        return x[0] + 10 * x[1], x[2] - x[3], (x[1] - 2 * x[2]) ** 2, (x[0] - x[3]) ** 2

    for centre in (0, 5):
        fit = jb.LeastSquares(lambda x, centre=centre: powell(x - centre))
        result = jb.minimize(fit, centre + jnp.array([3.0, -1, 0, 1]))
        assert result.converged
        np.testing.assert_allclose(result.params, centre, atol=1e-2)


def test_a_minimum_where_the_jacobian_is_singular_and_the_residuals_are_not_zero():
    def freudenstein_roth(x):
        return jnp.array(
            [
                -13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1],
                -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1],
            ]
        )

    result = jb.minimize(jb.LeastSquares(freudenstein_roth), jnp.array([0.5, -2.0]))
    assert_finds(result, [11.4128, -0.8968])


def test_a_rule_that_still_creeps_has_converged_once_it_is_at_the_answer():
    def run(steps):
        return jb.minimize(lambda x: x * x, 1.0, jb.sgd(0.05), max_steps=steps)

    assert (run(30).reason, run(200).reason) == ("MAX_STEPS", "CONVERGED")


@pytest.mark.parametrize("optimizer", [None, *GRADIENT_METHODS.values()])
def test_a_kink_is_not_taken_for_a_minimum(optimizer):
    def loss(x, a, y):
        return jnp.sum((a @ x - y) ** 2) + 8 * jnp.abs(x - 1).sum()

    random, gaps, converged = np.random.default_rng(0), [], []
    for _ in range(10):
        a, y = random.normal(size=(30, 6)), random.normal(size=30)
        y += a @ random.normal(1, 0.2, 6)  # So the minimum has some parameters on their kinks.
        lowest = scipy.optimize.minimize(  # With x - 1 split into two parts that are not negative.
            lambda z, a=a, y=y: np.sum((a @ (1 + z[:6] - z[6:]) - y) ** 2) + 8 * z.sum(),
            np.zeros(12),
            bounds=[(0, None)] * 12,
        ).fun
        # The second start is on every kink, where the gradient jumps within one ulp.
        for start, steps in [(jnp.zeros(6), 100), (jnp.ones(6), 0), (jnp.ones(6), 100)]:
            result = jb.minimize(loss, start, optimizer, args=(a, y), max_steps=steps)
            gaps.append(float(result.value) / lowest - 1)
            converged.append(bool(result.converged))
    is_above_minimum = np.array(gaps) > 1e-4
    assert is_above_minimum.sum() >= 8
    assert not np.array(converged)[is_above_minimum].any()


@pytest.mark.parametrize("optimizer", GRADIENT_METHODS.values(), ids=GRADIENT_METHODS)
def test_the_floor_of_a_narrow_valley_is_not_a_minimum(optimizer):
    starts = np.random.default_rng(0).normal(0, 1000, (100, 2))
    results = jax.vmap(lambda x: jb.minimize(ROSENBROCK, x, optimizer))(starts)
    errors = abs(results.params - 1).max(1)
    assert (errors < 1e-5).any()
    assert results.converged[errors < 1e-5].all()
    assert not results.converged[errors > 1e-2].any()


@pytest.mark.parametrize("size", [5, 500])
def test_remaining_is_the_gap_on_a_quadratic(size):
    curvatures = np.geomspace(1, 30, size)
    result = jb.minimize(
        lambda x: curvatures @ (x - 1) ** 2, jnp.zeros(size), jb.sgd(0.01), max_steps=3
    )
    assert result.remaining == pytest.approx(float(result.value), rel=1e-3)
    assert f"fall by {float(result.remaining):.2g}" in result.message


@jax.custom_vjp
def from_another_library(x):
    return jax.pure_callback(np.cosh, x, x, vmap_method="expand_dims")


from_another_library.defvjp(
    lambda x: (from_another_library(x), x),
    lambda x, u: (u * jax.pure_callback(np.sinh, x, x, vmap_method="expand_dims"),),
)


@pytest.mark.parametrize(
    ("objective", "size", "method"),
    [
        (jb.LeastSquares(lambda x: x - 1), 300, "levenberg_marquardt"),
        (jb.LeastSquares(lambda x: x - 1), 10**5, "levenberg_marquardt"),
        (lambda x: jnp.cosh(x - 1).sum(), 256, "trust_region"),
        (lambda x: jnp.cosh(x - 1).sum(), 257, "lbfgs"),
        (lambda x: from_another_library(x - 1).sum(), 3, "lbfgs"),
    ],
)
def test_the_default_method_follows_kind_and_size(objective, size, method):
    result = jb.minimize(objective, jnp.linspace(-1, 0, size))
    assert result.method == method
    assert result.message.startswith(f"{method} converged")
    assert_finds(result, 1)


@pytest.mark.parametrize(
    ("loss", "start", "options", "words"),
    [
        (lambda p: jnp.sqrt(-p), 1.0, {}, "At the start, the loss is NaN"),
        (lambda p: p[0] ** 2 + jnp.sqrt(p[1]), [1.0, 0.0], {}, r"the gradient in params\[1\]"),
        (jnp.cosh, 1.0, {"optimizer": jb.sgd(50.0)}, "Lower the learning rate"),
        (jnp.cosh, 1.0, {"optimizer": optax.sgd(1e-6)}, "continue by passing this result"),
        (lambda x: (x - 1) ** 2 + 3e-8 * x, 5.0, {"gtol": 1e-30}, "Raise gtol"),  # No exact zero.
        (jnp.cos, 0.0, {"gtol": 1e-3}, "converged.*saddle"),
        (jnp.abs, 1.3, {"optimizer": jb.sgd(0.5)}, "kinks"),
    ],
)
def test_the_message_says_what_to_do(loss, start, options, words):
    assert re.search(words, jb.minimize(loss, start, **options).message)


def test_a_batch_has_a_message_for_each_run():
    results = jax.jit(jax.vmap(lambda x: jb.minimize(lambda x: x - jnp.log(x), x)))(
        jnp.array([2.0, -1])
    )
    assert results.method == "trust_region"
    assert ["converged" in text for text in results.message] == [True, False]
