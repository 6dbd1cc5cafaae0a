"""Inputs on which optimizer libraries are known to go wrong, for every method they can touch."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import jaxopt_book as jb

METHODS = {
    **{
        name: getattr(jb, name)()
        for name in [
            "newton",
            "saddle_free_newton",
            "levenberg_marquardt",
            "trust_region",
            "newton_cg",
            "conjugate_gradient",
            "bfgs",
            "lbfgs",
            "ssbroyden",
        ]
    },
    "steihaug": jb.trust_region("cg"),
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
# Objective, start, and lowest value. One program with a switch compiles once for all of them.
HARD = [
    (jb.problems.rosenbrock().value_fn, (-1.2, 1), 0),
    (jb.problems.saddle().value_fn, (1, 0.01), -0.25),
    (lambda p: 1e12 * (p[0] - 1e-7) ** 2, (0, 0), 0),
    (lambda p: jnp.cos(p[0]), (0.5, 0), -1),
    (lambda p: jnp.sum(p - 0.1 * jnp.log(p)), (5, 9), 0.2 * (1 - np.log(0.1))),
    (lambda p: jnp.sum(jnp.where(p < 1.1, (p - 1) ** 2, jnp.inf)), (-50, 0), 0),
    (lambda p: (p[0] + p[1] - 1) ** 2, (3, 4), 0),
    (lambda p: jnp.sum(p**2), (3, 4), 0),
]


def hard(p, index, factor):
    return factor * jax.lax.switch(index, [case[0] for case in HARD], p)


@every_method
def test_hard_cases_in_float32_at_any_scale(method):
    for index, (_, start, lowest) in enumerate(HARD):
        for factor in (1.0, 1e-8, 1e8)[: 1 if index == 2 else 3]:
            result = jb.minimize(
                hard,
                jnp.array(start, float),
                method,
                args=(index, factor),
                max_steps=200,
                history=True,
            )
            values = np.asarray(result.history.value) / factor
            # In Rosenbrock's valley, rounding stalls one run of CG in ten just short of the test.
            may_stall = method is METHODS["conjugate_gradient"] and index == 0
            assert result.reason in ("CONVERGED", "STALLED")[: 1 + may_stall], (index, result)
            assert values[-1] == pytest.approx(lowest, abs=1e-6)
            assert (np.diff(values) <= 3e-5 * np.abs(values[:-1])).all()


@every_method
def test_changing_batch_with_aux_and_without_jit_compiles_once(method, compilations):
    def loss(x, c):
        return (x - c) ** 2 / 2, "aux"

    tx, x = jb.bind(method, loss), jnp.float32(0)
    state = tx.init(x)
    for step, c in enumerate([1.0] * 5 + [5.0] * 9):
        updates, state = tx.update(x - c, state, x, c=c)
        x = optax.apply_updates(x, updates)
        assert (state.value, state.grad) == pytest.approx(
            (float(x - c) ** 2 / 2, float(x - c)), abs=1e-5
        )
        if step == 0:
            compilations.clear()
    assert not compilations
    assert x == pytest.approx(5)


@pytest.mark.parametrize(
    "tx", [jb.lbfgs(), jb.bfgs(), optax.chain(jb.scale_by_lbfgs(), optax.scale(-1.0))]
)
def test_secant_pair_never_mixes_batches(tx):
    x = jnp.float32(0)
    state = tx.init(x)
    for c in (1.0, 5.0):
        updates, state = tx.update(x - c, state, x, value_fn=lambda x, c: (x - c) ** 2 / 2, c=c)
        x += updates
    assert x == pytest.approx(5)


@every_method
def test_nan_gradient_gives_no_step_and_leaves_no_trace(method):
    def loss(x, c):
        return jnp.sum((x - c) ** 2)

    x = jnp.ones(2)
    updates, state = method.update(x * jnp.nan, method.init(x), x, value_fn=loss, c=np.nan)
    assert (updates.tolist(), state.status) == ([0, 0], jb.Status.NON_FINITE)
    updates, state = method.update(2 * x, state, x, value_fn=loss, c=0.0)
    assert state.status == jb.Status.ACCEPTED
    assert loss(x + updates, 0) < 2


@pytest.mark.parametrize("method", [jb.bfgs(), jb.lbfgs()])
def test_rosenbrock_takes_few_evaluations(method):
    result = jb.minimize(*jb.problems.rosenbrock()[:2], method, gtol=1e-4)
    assert result.converged
    assert result.evaluations <= 60


def test_conjugate_gradient_goes_below_the_rounding_of_the_loss(x64):
    problem = jb.problems.exponential_sum()
    result = jb.minimize(*problem[:2], jb.conjugate_gradient(), gtol=1e-8, max_steps=40)
    assert result.converged
    assert result.value == pytest.approx(-653.07867273306, abs=1e-10)


@pytest.mark.parametrize("method", [jb.newton(), jb.trust_region()])
def test_exact_solver_leaves_a_ridge_that_the_gradient_never_would(method):
    result = jb.minimize(jb.problems.saddle().value_fn, jnp.array([1.0, 0.0]), method)
    assert result.value == pytest.approx(-0.25)


@jax.custom_vjp
def reverse_only_exp(x):
    return jnp.exp(x)


reverse_only_exp.defvjp(lambda x: (reverse_only_exp(x),) * 2, lambda y, u: (y * u,))


@pytest.mark.parametrize("method", [jb.levenberg_marquardt(), jb.newton(), jb.newton_cg()])
def test_custom_vjp(method):
    result = jb.minimize(jb.LeastSquares(lambda x: reverse_only_exp(x) - 2), 0.0, method)
    assert result.params == pytest.approx(np.log(2))


def test_least_squares_on_a_pytree():
    fit = jb.LeastSquares(lambda p: [p["u"] - 1, p["w"] - 2])
    result = jb.minimize(fit, {"u": jnp.zeros(1), "w": jnp.zeros(1)}, jb.levenberg_marquardt())
    chex.assert_trees_all_close(result.params, {"u": jnp.array([1.0]), "w": jnp.array([2.0])})


@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (120, 70), (70, 120)])
def test_least_squares_keeps_the_digits_that_normal_equations_lose(shape, x64):
    rng = np.random.default_rng(0)
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    a, truth = u * np.geomspace(1, 1e-10, min(shape)) @ vt, vt.sum(0)
    fit = jb.LeastSquares(lambda x: a @ x - a @ truth)
    result = jb.minimize(fit, np.zeros(shape[1]), jb.levenberg_marquardt(scaled=False))
    np.testing.assert_allclose(result.params, truth, atol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "per example", "composite"])
def test_curve_fit_matches_scipy_whatever_the_units(kind, x64):
    t = np.linspace(0, 4e6, 30)
    y = 3e5 * np.exp(-t / 2e6) + 1e3 * np.sin(t)

    def model(p, t):
        return p[0] * jnp.exp(-p[1] * t)

    objective = {
        "plain": jb.LeastSquares(lambda p, t, y: model(p, t) - y),
        "per example": jb.LeastSquares(
            jb.PerExample(lambda p, ty: model(p, ty[0]) - ty[1], lambda t, y: (t, y))
        ),
        "composite": jb.Composite(model, lambda outputs, y: jnp.sum((outputs - y) ** 2)),
    }[kind]
    start = np.array([1e5, 2e-6])
    result = jb.minimize(objective, start, jb.levenberg_marquardt(), kwargs={"t": t, "y": y})
    expected = scipy.optimize.least_squares(
        lambda p: model(p, t) - y, start, x_scale=start, diff_step=1e-7, ftol=1e-15
    )
    assert result.converged
    np.testing.assert_allclose(result.params, expected.x, rtol=1e-6)


def test_hessian_free_step_is_a_damped_gauss_newton_step(x64):
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=(9, 3)), rng.normal(size=3)
    fit = jb.Composite(lambda x: jnp.sin(a @ x), jax.nn.logsumexp)
    tx, g = jb.hessian_free(None, max_iterations=20), jax.grad(fit)(x)
    step, state = tx.update(g, tx.init(x), x, value_fn=fit)
    j, p = np.cos(a @ x)[:, None] * a, jax.nn.softmax(np.sin(a @ x))
    damped = j.T @ (np.diag(p) - np.outer(p, p)) @ j + state.damping * np.eye(3)
    assert np.linalg.norm(damped @ step + g) <= 0.1 * np.linalg.norm(g)
    assert state.step_size == pytest.approx(1.5 / float(state.damping))


def test_newton_on_a_cnn_needs_under_two_gigabytes():
    model = nn.Sequential(
        [nn.Conv(8, (3, 3)), nn.relu, nn.Conv(28, (3, 3)), lambda x: x.mean((1, 2)), nn.Dense(15)]
    )
    images = jnp.zeros((128, 32, 32, 3))
    params = jax.eval_shape(model.init, jax.random.key(0), images)
    assert jb.parts.trees.size(params) > 2700
    tx = jb.bind(jb.newton(), lambda params: jnp.mean(model.apply(params, images) ** 2))
    step = jax.jit(lambda params: tx.update(params, tx.init(params), params))
    assert step.lower(params).compile().memory_analysis().temp_size_in_bytes < 2e9


@pytest.mark.parametrize(
    ("method", "instead"),
    [
        (jb.newton(), "newton_cg"),
        (jb.bfgs(), "lbfgs"),
        (jb.trust_region("exact"), "cg"),
    ],
)
def test_a_million_parameters_are_refused(method, instead):
    with pytest.raises(ValueError, match=f"20,000.0 GB.*{instead}"):
        jb.minimize(jb.LeastSquares(jnp.sin), jnp.ones(10**6), method)


def test_memory_limit_can_be_set():
    with pytest.raises(ValueError, match="memory_limit_gb"):
        jb.bfgs(memory_limit_gb=1e-4).init(jnp.ones(100))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({}, "value_fn=loss_fn"), ({"value_fn": jnp.sin}, r"scalar, but returned float32\[2\]")],
)
def test_bad_objective_is_named(keywords, message):
    x, tx = jnp.ones(2), jb.lbfgs()
    with pytest.raises((TypeError, ValueError), match=message):
        tx.update(x, tx.init(x), x, **keywords)


def test_levenberg_marquardt_keeps_the_digits_that_normal_equations_lose():
    """In float32, JᵀJ of these nearly equal columns is singular to rounding."""
    t = jnp.linspace(1, 2, 50)
    fit = jb.LeastSquares(lambda x: x[0] * t + x[1] * t**1.001 - (t + t**1.001))
    result = jb.minimize(fit, jnp.array([1.5, 0.6]), jb.levenberg_marquardt())
    np.testing.assert_allclose(result.params, 1, atol=2e-3)
    twins = jb.LeastSquares(lambda x: (x.sum() - 2) * t)
    shortest = jb.minimize(twins, jnp.zeros(2), jb.levenberg_marquardt()).params
    np.testing.assert_allclose(shortest, 1, atol=1e-5)


def test_levenberg_marquardt_strands_no_decay_rate_on_a_plateau(x64):
    times = np.arange(0.0, 330, 10)

    def model(b):
        return b[0] + b[1] * jnp.exp(-b[3] * times) + b[2] * jnp.exp(-b[4] * times)

    data = model(np.array([0.375, 1.94, -1.46, 0.0129, 0.0221]))
    fit = jb.LeastSquares(lambda b: model(b) - data)
    starts = np.array([50, 150, -100, 1, 2]) * np.random.default_rng(0).normal(1, 1e-6, (20, 5))
    results = jax.vmap(lambda b: jb.minimize(fit, b, jb.levenberg_marquardt()))(starts)
    assert results.value.max() < 1e-20
