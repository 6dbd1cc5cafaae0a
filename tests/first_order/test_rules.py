"""Each rule against a literal NumPy transcription of its algorithm, and against optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb

pytestmark = pytest.mark.usefixtures("x64")
STEPS = 100
RNG = np.random.default_rng(0)
START, NOISE = RNG.normal(size=5), RNG.normal(size=(STEPS, 5))
CURVATURE = np.array([0.1, 0.5, 1.0, 2.0, 4.0])


def gradient(theta, t, xp=np):
    return CURVATURE * theta + xp.sin(theta) + xp.asarray(NOISE)[t]


def book_sgd(theta, lr, a):
    for t in range(STEPS):
        theta = theta - lr(t) * gradient(theta, t)
        yield theta


def book_momentum(theta, lr, a):
    v = 0
    for t in range(STEPS):
        v = a(t) * v - lr(t) * gradient(theta, t)
        theta = theta + v
        yield theta


def book_nesterov(theta, lr, a):
    v = 0
    for t in range(STEPS):
        v = a(t) * v - lr(t) * gradient(theta + a(t) * v, t)
        theta = theta + v
        yield theta


def book_adagrad(theta, lr, a, divisor=lambda r: 1e-7 + np.sqrt(r)):
    r = 0
    for t in range(STEPS):
        g = gradient(theta, t)
        r = r + g * g
        theta = theta - lr(t) / divisor(r) * g
        yield theta


def book_rmsprop(theta, lr, a):
    r = v = 0
    for t in range(STEPS):
        g = gradient(theta, t)
        r = 0.9 * r + (1 - 0.9) * g * g
        v = a(t) * v - lr(t) / np.sqrt(1e-6 + r) * g
        theta = theta + v
        yield theta


def book_rmsprop_nesterov(theta, lr, a, eps=0):
    r = v = 0
    for t in range(STEPS):
        g = gradient(theta + a(t) * v, t)
        r = 0.9 * r + (1 - 0.9) * g * g
        v = a(t) * v - lr(t) / np.sqrt(r + eps) * g
        theta = theta + v
        yield theta


def zeiler_adadelta(theta, lr, a):
    r = u = 0
    for t in range(STEPS):
        g = gradient(theta, t)
        r = 0.9 * r + (1 - 0.9) * g * g
        d = np.sqrt(u + 1e-6) / np.sqrt(r + 1e-6) * g
        u = 0.9 * u + (1 - 0.9) * d * d
        theta = theta - lr(t) * d
        yield theta


def book_adam(theta, lr, a):
    s = r = 0
    for t in range(STEPS):
        g = gradient(theta, t)
        s = 0.9 * s + (1 - 0.9) * g
        r = 0.999 * r + (1 - 0.999) * g * g
        s_hat, r_hat = s / (1 - 0.9 ** (t + 1)), r / (1 - 0.999 ** (t + 1))
        theta = theta - lr(t) * s_hat / (np.sqrt(r_hat) + 1e-8)
        yield theta


def path(tx, start=START, view=lambda params, state: params):
    def step(carry, t):
        params, state = carry
        updates, state = tx.update(gradient(params, t, jnp), state, params)
        params = optax.apply_updates(params, updates)
        return (params, state), view(params, state)

    start = jnp.asarray(start)
    return jax.lax.scan(step, (start, tx.init(start)), jnp.arange(STEPS))[1]


@pytest.mark.parametrize("make", [jb.momentum, jb.nesterov, jb.rmsprop, jb.adam])
def test_a_donated_step_needs_no_scratch_copy(make):
    tx, x = make(0.1), jnp.ones(100_000)

    def step(params, state, grads):
        updates, state = tx.update(grads, state)
        return optax.apply_updates(params, updates), state

    program = jax.jit(step, donate_argnums=(0, 1)).lower(x, tx.init(x), x).compile()
    assert program.memory_analysis().temp_size_in_bytes < x.nbytes


TRANSCRIPTIONS = {
    "sgd": (lambda lr, a: jb.sgd(lr), book_sgd),
    "momentum": (jb.momentum, book_momentum),
    "nesterov": (jb.nesterov, book_nesterov),
    "adagrad": (
        lambda lr, a: jb.adagrad(lr),
        lambda *args: book_adagrad(*args, divisor=lambda r: np.sqrt(r + 1e-10)),
    ),
    "adagrad, the book's": (lambda lr, a: jb.adagrad(lr, 1e-7, eps_in_sqrt=False), book_adagrad),
    "rmsprop": (lambda lr, a: jb.rmsprop(lr), lambda x, lr, a: book_rmsprop(x, lr, lambda t: 0)),
    "rmsprop with momentum": (lambda lr, a: jb.rmsprop(lr, momentum=a), book_rmsprop),
    "rmsprop_nesterov": (
        lambda lr, a: jb.rmsprop_nesterov(lr, momentum=a),
        lambda *args: book_rmsprop_nesterov(*args, eps=1e-6),
    ),
    "rmsprop_nesterov, the book's": (
        lambda lr, a: jb.rmsprop_nesterov(lr, momentum=a, eps=0),
        book_rmsprop_nesterov,
    ),
    "adadelta": (lambda lr, a: jb.adadelta(lr), zeiler_adadelta),
    "adam": (lambda lr, a: jb.adam(lr), book_adam),
}


@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.parametrize("name", TRANSCRIPTIONS)
def test_matches_transcription(name, scheduled):
    factory, transcription = TRANSCRIPTIONS[name]
    if scheduled:
        rates, momenta = np.linspace(0.05, 0.001, STEPS + 1), np.linspace(0.5, 0.95, STEPS + 1)
        tx = factory(lambda t: jnp.asarray(rates)[t], lambda t: jnp.asarray(momenta)[t])
    else:
        rates, momenta = np.full(STEPS, 0.02), np.full(STEPS, 0.8)
        tx = factory(0.02, 0.8)
    expected = list(transcription(START, rates.item, momenta.item))
    np.testing.assert_allclose(path(tx, view=jb.eval_params), expected, rtol=0, atol=1e-12)


def decay(count):
    """In float64: optax's schedules are float32, whose rounding depends on the processor."""
    return 0.05 - 0.049 * count.astype(float) / STEPS


SAME_IN_OPTAX = {
    "sgd": (jb.sgd(decay), optax.sgd(decay)),
    "momentum": (jb.momentum(0.02), optax.sgd(0.02, 0.9)),
    "nesterov": (jb.nesterov(0.02), optax.sgd(0.02, 0.9, nesterov=True)),
    "adagrad": (jb.adagrad(decay), optax.adagrad(decay, 0.0, 1e-10)),
    "rmsprop": (jb.rmsprop(decay), optax.rmsprop(decay, eps=1e-6)),
    "rmsprop_nesterov": (
        jb.rmsprop_nesterov(0.002),
        optax.rmsprop(0.002, eps=1e-6, momentum=0.9, nesterov=True),
    ),
    "adadelta": (jb.adadelta(decay), optax.adadelta(decay)),
    "adam": (jb.adam(decay), optax.adam(decay)),
}


@pytest.mark.parametrize("name", SAME_IN_OPTAX)
def test_matches_optax(name):
    ours, theirs = SAME_IN_OPTAX[name]
    np.testing.assert_allclose(path(ours), path(theirs), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["sgd", "momentum", "nesterov", "rmsprop", "adam"])
def test_complex_leaves_match_optax(name):
    ours, theirs = SAME_IN_OPTAX[name]
    start = START + 0.1j * START[::-1]
    np.testing.assert_allclose(path(ours, start), path(theirs, start), rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", SAME_IN_OPTAX)
def test_link_has_the_sign_convention_of_optax(name):
    chained = optax.chain(getattr(jb, f"scale_by_{name}")(), optax.scale_by_learning_rate(0.002))
    np.testing.assert_allclose(path(chained), path(getattr(jb, name)(0.002)), rtol=0, atol=1e-12)
