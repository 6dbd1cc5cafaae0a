"""Inside every entry point, an objective computes what it computes in a direct call."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt_book as jb


def make_residuals(target):
    return lambda x, data: (x - jnp.mean(target(data) * jnp.ones_like(x))) * np.ones(2)


def make_loss(target):
    return lambda x, data: jnp.sum(make_residuals(target)(x, data) ** 2) / 4


# Each recovers the value of `target(data)` that the objective had inside one entry point.
def through_minimize(target, data):
    return jb.minimize(make_loss(target), 0.0, jb.sgd(1.0), args=(data,), max_steps=1).params


def through_keywords_under_jit(target, data):
    options = {"kwargs": {"data": data}, "max_steps": 1}
    return jax.jit(lambda: jb.minimize(make_loss(target), 0.0, jb.sgd(1.0), **options).params)()


def through_root(target, data):
    return jb.root(make_residuals(target), 0.0, jb.sgd(0.5), args=(data,), max_steps=1).params


def through_curve_fit(target, data):
    options = {"optimizer": jb.sgd(0.5), "max_steps": 1}
    return jb.curve_fit(make_residuals(target), data, np.zeros(2), 0.0, **options).params


def through_bind(target, data):
    tx = jb.bind(jb.sgd(1.0), make_loss(target), bounds=(1e-30, None))
    return tx.update(0.0, tx.init(0.0), 0.0, data=data)[0]  # Outside the bounds it evaluates anew.


def through_bare_update(target, data):
    tx, x = jb.newton(damping=0.0), jnp.float32(0)
    state = tx.update(x + 1, tx.init(x), x, value_fn=make_loss(target), data=data)[1]
    return -1 - state.grad


def through_covariance(target, data):
    def loss(x, data):
        return x**2 / 2 * jnp.mean(target(data) * jnp.ones_like(x))

    return 1 / jb.covariance(loss, 0.0, args=(data,))[0, 0]


def through_diagnose(target, data):
    return jb.diagnose(make_loss(target), 0.0, args=(data,)).gradient_norm


ENTRY_POINTS = [
    through_minimize,
    through_keywords_under_jit,
    through_root,
    through_curve_fit,
    through_bind,
    through_bare_update,
    through_covariance,
    through_diagnose,
]
# Positive functions whose intermediate values leave the range or precision of 32 bits.
FORMULAS = [
    lambda a: a * a / 1e9,
    lambda a: (a**3 % 1009 + 1) / 100,
    lambda a: (a * 1e-30) ** 2 * 1e50,
    lambda a: (a + 2.0**40) - 2.0**40,
    lambda a: a // 7 + abs(-a) ** 0.5,
]
KINDS = {
    "int": lambda random: int(random.integers(50_000, 100_000)),
    "float": lambda random: random.uniform(5e4, 1e5),
    "NumPy scalar": lambda random: np.float64(random.uniform(5e4, 1e5)),
    "NumPy integer": lambda random: random.integers(50_000, 100_000),
    "int64 array": lambda random: random.integers(50_000, 100_000, 3),
    "float64 array": lambda random: random.uniform(5e4, 1e5, 3),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_the_objective_computes_what_a_direct_call_computes(entry_point):
    random = np.random.default_rng(0)
    cases = [(kind, make(random), formula) for kind, make in KINDS.items() for formula in FORMULAS]
    cases += [
        ("JAX array", jnp.asarray(random.uniform(5e4, 1e5, 3)), FORMULAS[0]),
        ("JAX integers", jnp.asarray(random.integers(1000, 2000, 3)), FORMULAS[0]),
    ]
    if entry_point is through_keywords_under_jit:  # Each case compiles anew.
        cases = cases[::6]
    for kind, data, formula in cases:
        expected = np.mean(np.asarray(formula(data), float))
        assert entry_point(formula, data) == pytest.approx(expected, rel=1e-4), (kind, data)


@pytest.mark.parametrize(
    ("loss", "args", "expected"),
    [
        (lambda x, n: (x - 10**-n) ** 2, (2,), 0.01),
        (lambda x, n: (x - n * n / 1e9) ** 2, (60000,), 3.6),
        (lambda x, n: (x - 1e-9 * jnp.ones(()) * (n * n)) ** 2, (np.int64(60000),), 3.6),
        (lambda x, a: (x - jnp.ones(a[0]).sum() * a[1] ** 2) ** 2, (np.array([2, 60000]),), 7.2e9),
        (lambda x, h, m: (x - h**2 / (2 * m) * 1e38) ** 2, (1.0546e-34, 9.109e-31), 0.6105),
        (lambda x, n: (x - (2.0 if isinstance(n, int) and n > 1 else 5.0)) ** 2, (3,), 2),
        (lambda x, data: (x - next(iter(data.values()))) ** 2, ({"z": 1.0, "a": 2.0},), 1),
        (lambda x, a: (x - np.exp(a[a > 0]).sum()) ** 2, (np.array([-1.0, 1]),), math.e),
    ],
)
def test_arithmetic_on_arguments_is_that_of_python(loss, args, expected):
    result = jb.minimize(loss, 0.0, args=args)
    assert result.converged
    assert result.params == pytest.approx(expected, rel=1e-4)


def quadratic(p, x):
    return p[0] + p[1] * x + p[2] * x**2


def test_powers_of_integer_data_do_not_overflow():
    x, truth = np.arange(0, 100_000, 2000), np.array([3, 2e-4, 5e-9])
    y, start = quadratic(truth, x), jnp.zeros(3)
    residuals = jb.LeastSquares(lambda p, x, y: quadratic(p, x) - y)
    np.testing.assert_allclose(jb.minimize(residuals, start, args=(x, y)).params, truth, rtol=1e-4)
    for predictor in (x, jnp.asarray(x)):
        fit = jb.curve_fit(quadratic, predictor, y, start)
        np.testing.assert_allclose(fit.params, truth, rtol=1e-4)


def test_an_integer_column_can_index_the_parameters():
    x = {"group": np.arange(30) % 3, "size": jnp.arange(30) * 4000}
    y = np.array([1.0, 5, 2])[x["group"]] + 1e-10 * np.asarray(x["size"], float) ** 2
    start = {"a": jnp.zeros(3), "b": 0}
    fit = jb.curve_fit(lambda p, x: p["a"][x["group"]] + p["b"] * x["size"] ** 2, x, y, start)
    assert fit.converged
    np.testing.assert_allclose([*fit.params["a"], fit.params["b"]], [1, 5, 2, 1e-10], rtol=1e-4)


def test_numpy_arguments_take_traced_operands_and_are_left_unchanged():
    def loss(x, table, matrix):
        table -= 1
        total = 0 * table
        total += matrix.dot(x)
        centre = (2 * table)[jnp.argmin(x * 0)] + table.at[0].set(x[0] * 0)[0]
        return jnp.sum((total - centre) ** 2)

    table = np.array([3.0, 7.0])
    result = jb.minimize(loss, jnp.zeros(2), args=(table, 2 * np.eye(2)))
    np.testing.assert_allclose(result.params, 2, rtol=1e-5)
    assert table.tolist() == [3, 7]


def in_scan(x, c):
    def step(total, weight):
        return total + weight * c / 2 + 0 * x, total

    total, before = jax.lax.scan(step, 0.0, jnp.array([0.5, 1.5]), reverse=True)
    return total + before[1]


# Each equals c.
USES_OF_A_NUMBER = {
    "scan": in_scan,
    "while": lambda x, c: jax.lax.while_loop(lambda t: t < c / 2, lambda t: t + c, 0.0),
    "cond": lambda x, c: jax.lax.cond(x < 99, lambda: c * 1.0, lambda: -c * x),
    "checkpoint": lambda x, c: jax.checkpoint(lambda x: 0 * x + c)(x),
    "nested jit": lambda x, c: jax.jit(lambda x: in_scan(x, c))(x),
    "exponent": lambda x, c: jnp.log2((2 + 0 * x) ** float(c)),
    "unrolled": lambda x, c: sum(0 * x + c / 120 for _ in range(120)),
    "random key": lambda x, c: jax.random.key_data(jax.random.key(c))[1],
    "offset": lambda x, c: jnp.arange(9.0)[c - 1 : c + 2].mean(),
}


@pytest.mark.parametrize("use", USES_OF_A_NUMBER.values(), ids=USES_OF_A_NUMBER)
def test_a_new_number_compiles_nothing(use, compilations):
    def solve(c):
        compilations.clear()
        options = {"args": (c,), "max_steps": 1}
        return jb.minimize(lambda x, c: (x - use(x, c)) ** 2, 0.0, jb.sgd(0.5), **options).params

    solve(1)
    for c in (2, 5):
        found = solve(c)
        assert not compilations
        assert float(found) == pytest.approx(c, rel=1e-4)


def test_a_number_derived_from_an_array_compiles_nothing(compilations):
    for level in (1.0, 2.0):
        compilations.clear()
        found = through_minimize(lambda a: in_scan(0.0, a[1] - a[0]), np.array([0, level]))
        assert float(found) == pytest.approx(level)
    assert not compilations


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(
    "times",
    [
        1.7e9 + np.arange(0, 86400.0, 60),
        1.7e9 + np.arange(0, 864000.0, 150),
        np.arange(1_700_000_000, 1_700_086_400, 60),
    ],
)
def test_samples_that_float32_would_displace_are_refused(entry_point, times):
    with pytest.raises(ValueError, match=r"float32: values near 1.7e\+09 .* Subtract an offset"):
        entry_point(lambda t: jnp.sin(2 * np.pi * t / 300), times)


def test_dense_samples_without_an_offset_and_noise_with_one_are_accepted():
    random = np.random.default_rng(0)
    data = np.linspace(0, 1, 10**7), 1000 + random.normal(size=10**6), np.linspace(2000, 2020, 7300)
    assert jb.minimize(lambda x, *_: (x - 1) ** 2, 0.0, jb.sgd(0.5), args=data).converged


def test_an_integer_start_is_converted():
    def loss(p):
        return (p["a"] - 2.5) ** 2

    assert jb.minimize(loss, {"a": 1}).params["a"] == pytest.approx(2.5)
    assert jb.covariance(loss, {"a": 1})[0, 0] == pytest.approx(0.5)
    assert jb.diagnose(loss, {"a": 1}).trace == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "start", "cause"),
    [
        (lambda x, a, b: a * x + b, [1, 1], r"signature \(x, a, b\).*f\(x, \*params\)"),
        (lambda x, *p: p[0] * x + p[1], [1, 1], "SciPy's signature"),
        (lambda x, p: p["a"] * x, {"a": 1}, "arguments swapped"),
        (lambda x, p: p[0] * x + p[1], jnp.ones(2), "arguments swapped"),
        (lambda p, x: np.exp(-p * x), 1, "jnp.exp for np.exp"),
        (lambda p, x: math.exp(p) * x, 1, "jnp.exp for np.exp"),
        (lambda p, x: x if p > 0 else -x, 1, "jnp.where"),
    ],
)
def test_a_model_written_for_another_convention_gets_its_cause_named(model, start, cause):
    x = np.arange(5.0)
    with pytest.raises(TypeError, match=cause):
        jb.curve_fit(model, x, x, start)


def test_other_entry_points_name_the_cause_and_keep_unrelated_errors():
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        jb.root(lambda x: np.exp(x) - 2, 1.0)
    with pytest.raises(TypeError, match="arguments swapped"):
        jb.minimize(lambda y, p: jnp.sum((y - p["a"]) ** 2), {"a": 1.0}, args=(np.ones(3),))
    with pytest.raises(KeyError, match="misspelled"):
        jb.curve_fit(lambda p, x: p["misspelled"] * x, [1, 2], [1, 2], {"a": 1})
