"""Small inputs on which optimizer libraries are known to go wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb


def updates_of(tx, grad, steps=1):
    def step(state, _):
        return tx.update(grad, state)[::-1]

    return np.asarray(jax.lax.scan(step, tx.init(grad), length=steps)[1], float)


def test_adadelta_goes_downhill():
    assert updates_of(jb.adadelta(), 1.0) == pytest.approx(-0.003162, abs=1e-6)


def test_learning_rate_sits_inside_the_velocity():
    tx = jb.momentum(lambda t: jnp.where(t == 0, 1.0, 0.1), momentum=0.5)
    assert updates_of(tx, 1.0, 2) == pytest.approx([-1, -0.6])


def test_nesterov_reports_theta():
    tx, x = jb.nesterov(0.1), 1.0
    state = tx.init(x)
    for look_ahead, theta in [(0.81, 0.9), (0.5751, 0.729)]:
        updates, state = tx.update(x, state)
        x = optax.apply_updates(x, updates)
        assert (x, jb.eval_params(x, state)) == pytest.approx((look_ahead, theta))


def test_adagrad_starts_from_zero():
    assert updates_of(jb.adagrad(1.0), 0.01) == pytest.approx(-1, abs=1e-5)


def test_adam_does_not_stall_in_bfloat16():
    assert updates_of(jb.adam(1.0), jnp.bfloat16(1), 3000)[-1] == -1


def test_adam_neither_underflows_nor_overflows_in_float16():
    updates = updates_of(jb.adam(1.0, eps=1e-4), jnp.array([1e-3, 300], jnp.float16))
    assert updates[0] == pytest.approx([-0.909, -1], abs=1e-3)


def test_adam_without_first_moment():
    assert updates_of(jb.adam(0.5, b1=0.0), 3.0, 2) == pytest.approx([-0.5, -0.5])


def test_zero_over_zero_is_zero():
    assert updates_of(jb.rmsprop_nesterov(0.1, eps=0), 0.0) == 0


@pytest.mark.parametrize(
    ("factory", "argument", "value"),
    [
        (jb.adam, "learning_rate", -1.0),
        (jb.adam, "b1", 1.5),
        (jb.adam, "b2", 1.0),
        (jb.adam, "eps", -1e-8),
        (jb.sgd, "learning_rate", float("nan")),
        (jb.sgd, "learning_rate", jnp.inf),
        (jb.rmsprop, "decay", 1),
        (jb.rmsprop, "momentum", -0.1),
        (jb.nesterov, "momentum", np.float32(2)),
    ],
)
def test_bad_hyperparameter_is_named(factory, argument, value):
    with pytest.raises(ValueError, match=argument):
        factory(**{"learning_rate": 0.1, argument: value})


@pytest.mark.parametrize("value", ["0.1", None, [0.1, 0.2]])
def test_learning_rate_of_the_wrong_type_is_named(value):
    with pytest.raises(TypeError, match="learning_rate"):
        jb.sgd(value)


def test_learning_rate_may_be_zero():
    assert updates_of(jb.adam(0), 1.0) == 0


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_injected_hyperparameters_are_not_rounded_to_bfloat16(wrap):
    one = jnp.bfloat16(1)
    with pytest.raises(ValueError, match="hyperparam_dtype"):
        wrap(optax.inject_hyperparams(jb.adam)(1e-3).init)(one)
    tx = optax.inject_hyperparams(jb.adam, hyperparam_dtype=jnp.float32)(1e-3)
    assert updates_of(tx, one) == pytest.approx(-1e-3, rel=1e-2)


@pytest.mark.parametrize(("make", "ahead"), [(jb.rmsprop, 1), (jb.rmsprop_nesterov, 1.9)])
def test_eps_outside_the_root(make, ahead):
    tx = make(1.0, decay=0.75, eps=1.0, eps_in_sqrt=False)
    assert tx.update(6.0, tx.init(0.0))[0] == pytest.approx(-ahead * 6 / (3 + 1))
