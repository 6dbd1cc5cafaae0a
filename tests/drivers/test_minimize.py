import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from tests.test_properties import loss as table_loss


def distance(x, c):
    return jnp.sum((x - c) ** 2)


@pytest.mark.parametrize(
    "optimizer",
    [
        jb.nesterov(0.05),
        optax.chain(jb.scale_by_nesterov(), optax.scale(-0.05)),
        jb.adam(0.1),
        optax.sgd(0.1),
        optax.lbfgs(),
        jb.bind(jb.bfgs(), distance),
    ],
)
def test_runs_any_transformation_and_reports_the_point_it_tested(optimizer):
    c = jnp.array([1.0, -2.0])
    result = jb.minimize(distance, jnp.zeros(2), optimizer, args=c)
    assert result.reason == "CONVERGED"
    np.testing.assert_allclose(result.params, c, rtol=1e-5)
    assert result.grad_norm == pytest.approx(
        float(jnp.abs(2 * (result.params - c)).max()), abs=1e-9
    )


@pytest.mark.parametrize(
    "name", ["rosenbrock", "ravine", "saddle", "plateau", "beale", "exponential_sum"]
)
def test_problems_have_the_minima_that_they_state(name, x64):
    problem = getattr(jb.problems, name)()
    result = jb.minimize(problem.value_fn, problem.start)
    assert result.converged
    assert result.value == pytest.approx(problem.minimum, abs=1e-10)
    np.testing.assert_allclose(result.params, problem.minimizer, atol=1e-8)


@pytest.mark.parametrize(
    ("objective", "optimizer", "reasons"),
    [
        (jnp.cosh, jb.sgd(0.0), "STALLED"),
        (jnp.cosh, jb.sgd(1e-6), "MAX_STEPS"),
        (jnp.cosh, jb.sgd(50.0), "NON_FINITE"),
        (lambda x: jnp.sqrt(-x), jb.lbfgs(), "NON_FINITE"),
        (lambda x: -x, jb.lbfgs(), "STALLED MAX_STEPS NON_FINITE"),
        (lambda x: jnp.where(x > 0.5, x, jnp.nan), jb.trust_region(), "STALLED"),
        (lambda x: 2 * jax.lax.stop_gradient(x * x) - x * x, jb.bfgs(), "STALLED"),
    ],
)
def test_failure_is_never_called_convergence(objective, optimizer, reasons):
    result = jb.minimize(objective, 1.0, optimizer)
    assert not result.converged
    assert result.reason in reasons
    assert jnp.isfinite(result.params)


@pytest.mark.parametrize("optimizer", [jb.lbfgs(), jb.conjugate_gradient(), jb.newton()])
def test_unbounded_problems_never_converge(optimizer):
    def solve(start, power):
        return jb.minimize(lambda x: x[1] ** 2 - jnp.abs(x[0]) ** power, start, optimizer)

    starts = np.random.default_rng(0).uniform(0.1, 3, (40, 2))
    assert not jax.vmap(solve)(starts, np.tile([1.0, 2.0], 20)).converged.any()


def test_a_stiff_parameter_does_not_hide_a_flat_one():
    units, starts = jnp.array([0.02, 1, 50]), np.random.default_rng(0).normal(0, 50, (100, 3))
    solve = functools.partial(jb.minimize, lambda x: jnp.hypot(1, x / units - 1).sum())
    results = jax.vmap(solve)(starts * units)
    assert results.converged.all()
    np.testing.assert_allclose(results.params / units, 1, atol=0.1)


def valleys(random):
    units = 10 ** random.uniform(-2.5, 2.5, (100, 2))
    rosenbrock = jb.problems.rosenbrock().value_fn
    return lambda x, u: rosenbrock(x / u), random.uniform(-2, 2, (100, 2)) * units, units, units


def unscaled_polynomials(random, t, coefficients):
    """Fits from zero, in which each power of t has another unit."""
    powers = np.arange(len(coefficients))
    units = 10 ** (random.uniform(0, 3, (100, 1)) * powers)
    features = t[:, None] ** powers

    def loss(x, units):
        return jnp.mean((features * units @ x - features @ np.array(coefficients)) ** 2)

    return loss, np.zeros_like(units), units, coefficients / units


@pytest.mark.parametrize(
    "family",
    [
        valleys,
        lambda random: unscaled_polynomials(random, np.linspace(30, 31, 40), [9.0, 1.0]),
        lambda random: unscaled_polynomials(random, np.linspace(1, 2, 40), [1.0, 1.0, 1.0]),
    ],
    ids=["valley", "line", "parabola"],
)
def test_parameters_of_very_different_sizes_converge(family):
    loss, starts, units, minimizers = family(np.random.default_rng(0))
    results = jax.vmap(lambda x, u: jb.minimize(loss, x, args=(u,)))(starts, units)
    errors = abs(results.params / minimizers - 1).max(1)
    assert results.converged.all()
    assert errors.max() < 0.01


@pytest.mark.parametrize("optimizer", [jb.newton(), jb.trust_region()])
def test_collinear_features_converge_without_wandering(optimizer, x64):
    random = np.random.default_rng(0)
    a, targets = (
        random.normal(size=(40, 4)) @ random.normal(size=(4, 8)),
        random.normal(size=(9, 40)),
    )
    results = jax.vmap(
        lambda y: jb.minimize(lambda x: distance(a @ x, y), np.zeros(8), optimizer, max_steps=20)
    )(targets)
    assert results.converged.all()
    np.testing.assert_allclose(
        a @ results.params.T, a @ np.linalg.lstsq(a, targets.T)[0], atol=1e-9
    )


def test_a_small_solution_converges_where_the_gradient_is_all_noise():
    data, means = np.random.default_rng(0).normal(size=(50, 100)), np.geomspace(1e-8, 1e-1, 50)
    data += (means - data.mean(1))[:, None]
    results = jax.vmap(lambda y: jb.minimize(distance, 1.0, args=(y,)))(data)
    assert results.converged.all()
    np.testing.assert_allclose(results.params, means, atol=1e-6)


def test_a_tiny_parameter_near_the_edge_of_the_domain_converges():
    times = jnp.linspace(100, 800, 14)

    def model(b):
        return b[0] * (1 - (1 + 2 * b[1] * times) ** -0.5)

    truth = jnp.array([640, 2e-4])
    data = model(truth)
    fit = jb.LeastSquares(lambda b: model(b) - data)
    result = jb.minimize(fit, jnp.array([500, 1e-4]), jb.levenberg_marquardt())
    assert result.converged
    np.testing.assert_allclose(result.params, truth, rtol=1e-3)


def test_a_gradient_near_overflow_is_not_small():
    assert not jb.minimize(jnp.cosh, 85.0, jb.sgd(0.0)).converged


def test_a_start_at_the_solution_converges():
    problem = jb.problems.exponential_sum(10)
    assert jb.minimize(problem.value_fn, problem.minimizer).converged


def test_counts_every_evaluation_and_repeats_none():
    points = []

    def loss(x):
        jax.debug.callback(lambda x: points.append(tuple(x.tolist())), x)
        return jb.problems.rosenbrock().value_fn(x)

    tx, x = jb.lbfgs(), jnp.array([-1.2, 1.0])
    result = jb.minimize(loss, x, tx, gtol=1e-2)
    jax.effects_barrier()
    count = int(result.evaluations)
    assert len(set(points[:count])) == count
    assert points[count - 1] == tuple(result.params.tolist())
    assert len(points) <= count + 9  # The verdict's: two at that point, and seven others.


def test_vmap():
    cs = jnp.array([0.0, 1.0, 5.0])
    result = jax.vmap(lambda c: jb.minimize(lambda x: jnp.cosh(x - c), 0.0))(cs)
    np.testing.assert_allclose(result.params, cs, atol=1e-5)
    assert result.reason.tolist() == ["CONVERGED"] * 3
    assert result.steps[0] == 0 < result.steps[2]


@pytest.mark.parametrize("optimizer", [jb.lbfgs(), jb.levenberg_marquardt(), jb.sgd(0.5)])
def test_complex(optimizer):
    result = jb.minimize(jb.LeastSquares(lambda z: z - (1 + 2j)), 0j, optimizer)
    assert complex(result.params) == pytest.approx(1 + 2j, abs=1e-5)


def test_aux():
    result = jb.minimize(lambda x: (distance(x, 3), {"twice": 2 * x}), 0.0, has_aux=True)
    assert result.aux["twice"] == pytest.approx(6)
    with pytest.raises(TypeError, match="has_aux"):
        jb.minimize(lambda x: (distance(x, 3), x), 0.0)


@pytest.mark.parametrize("method", [jb.lbfgs(), jb.levenberg_marquardt()])
def test_frozen_leaf_is_data(method):
    tx = optax.partition({"on": method, "off": optax.set_to_zero()}, {"value": "on", "b": "off"})
    fit = jb.LeastSquares(lambda p: [p["value"] - 2 * p["b"], p["b"] - 9])

    def solve(b):
        result = jb.minimize(fit, {"value": 0.0, "b": b}, tx)
        return result.params["value"], result

    slope, result = jax.grad(solve, has_aux=True)(1.5)
    assert result.converged
    assert (slope, result.params["value"], result.params["b"]) == pytest.approx((2, 3, 1.5))


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (np.array([True]), {}, "dtype bool"),
        ({"key": jax.random.key(0)}, {}, "dtype key"),
        ({"activation": jnp.tanh}, {}, "activation.*eqx.partition"),
        (1.0, {"gtol": -1}, "gtol"),
        (1.0, {"optimizer": jb.bfgs}, r"bfgs\(\)"),
        ({}, {}, "no numbers"),
    ],
)
def test_bad_arguments_are_named(start, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.minimize(lambda x: x * x, start, **options)


@pytest.mark.parametrize("optimizer", [None, jb.lbfgs(), jb.sgd(0.2)])
def test_an_awkward_tree_under_strict_promotion(optimizer):
    start = {"a": jnp.zeros((2, 3)), "none": [None, jnp.zeros((0, 2))], "z": jnp.array([2j])}
    start["half"] = jnp.zeros(2, jnp.bfloat16)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        result = jb.minimize(table_loss, start, optimizer)
    assert result.converged
    chex.assert_trees_all_close(result.params, optax.tree.ones_like(start), atol=1e-2)
    np.testing.assert_allclose(result.params["a"], 1, atol=1e-4)


def test_random_keys_in_the_data_and_no_nan_to_debug():
    key = jax.random.key(0)

    def solve(shift):
        def loss(x, other):
            return distance(x, jax.random.normal(key) + jax.random.normal(other) + shift)

        return jb.minimize(loss, 0.0, args=(key,)).params

    with jax.debug_nans():
        assert solve(0.0) == pytest.approx(2 * float(jax.random.normal(key)))
    assert jax.grad(solve)(0.0) == pytest.approx(1)


def test_lookahead_is_refused_by_name():
    start = optax.LookaheadParams.init_synced(jnp.ones(2))
    with pytest.raises(ValueError, match="lookahead"):
        jb.minimize(jnp.sum, start, optax.lookahead(jb.sgd(0.1), 2, 0.5))


def test_levenberg_marquardt_evaluates_its_model_once_for_each_try():
    calls = []

    @jax.custom_jvp
    def counted(x):
        jax.debug.callback(lambda: calls.append(1))
        return x

    counted.defjvp(lambda inputs, changes: (counted(*inputs), *changes))
    fit = jb.LeastSquares(lambda x: jnp.exp(counted(x)) - jnp.array([2.0, 3.0]))

    def calls_in(steps):
        calls.clear()
        result = jb.minimize(fit, jnp.ones(2), gtol=0.0, max_steps=steps)
        jax.effects_barrier()
        return np.array([len(calls), result.evaluations])

    more_calls, more_evaluations = calls_in(3) - calls_in(1)
    assert more_calls == more_evaluations >= 2
