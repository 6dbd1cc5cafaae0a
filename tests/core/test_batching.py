"""Solves under vmap, which on one CPU run one after another, and the programs of a plain call."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxopt_book as jb
from jaxopt_book.core import jaxprs

RANDOM = np.random.default_rng(0)


@jax.custom_jvp
def on_the_host(x):
    return jax.pure_callback(np.array, x, x, vmap_method="sequential")


on_the_host.defjvp(lambda inputs, changes: (on_the_host(*inputs), *changes))
SQUARE, TALL = np.eye(4) + 0.1 * RANDOM.normal(size=(4, 4)), RANDOM.normal(size=(5000, 4)) / 70
# Each is zero only where its argument is.
MAPS = {
    "solve": lambda d: jnp.linalg.solve(SQUARE, d),
    "fft": jnp.fft.fft,
    "sort": jnp.sort,
    "random": lambda d: d * jax.random.uniform(jax.random.key(0), (4,), minval=0.5),
    "callback": on_the_host,
    "scatter": lambda d: jnp.zeros(6).at[np.array([5, 0, 2, 3])].add(d),
    "large data": lambda d: TALL @ d,
    "matrices": lambda d: d.reshape(2, 2) @ SQUARE[:2] @ SQUARE,
    "bfloat16": lambda d: d + (d.astype(jnp.bfloat16) @ SQUARE.astype(jnp.bfloat16)) / 8,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_a_loss_that_needs_a_library_is_still_minimized(name):
    fit = jb.LeastSquares(lambda x, centre, unused: MAPS[name](x - centre))
    centres = jnp.arange(8.0).reshape(2, 4)

    def solve(centre, optimizer=None, gtol=None):
        return jb.minimize(fit, -jnp.ones(4), optimizer, args=(centre, 1.0), gtol=gtol).params

    np.testing.assert_allclose(solve(centres[1]), centres[1], atol=1e-3)
    lanes = jax.jit(jax.vmap(lambda centre: solve(centre, jb.bfgs(), 1e-5)))(centres)
    np.testing.assert_allclose(lanes, centres, atol=1e-3)


TIMES = np.linspace(0, 1, 50, dtype=np.float32)
DECAY = jb.LeastSquares(lambda p, y: p[0] * jnp.exp(-p[1] * TIMES) + p[2] - y)


def test_nested_batches_of_fits_run_sequentially_and_each_is_its_own_fit():
    truths = RANDOM.uniform(1, 3, (2, 3, 3)).astype(np.float32)
    data = truths[..., :1] * np.exp(-truths[..., 1:2] * TIMES) + truths[..., 2:]
    data[0, 0], data[1, 1, 7] = 0, np.nan
    solve = jax.vmap(jax.vmap(lambda y: jb.minimize(DECAY, jnp.ones(3), args=(y,))), 1, 1)
    loops = [
        e for e in jaxprs.equations(jax.make_jaxpr(solve)(data)) if e.primitive.name == "while"
    ]
    is_vectorized = any(loop.params["cond_jaxpr"].out_avals[0].ndim for loop in loops)
    assert is_vectorized == (jax.default_backend() != "cpu")
    result, is_healthy = jax.jit(solve)(data), np.array([[0, 1, 1], [1, 0, 1]], bool)
    np.testing.assert_allclose(result.params[is_healthy], truths[is_healthy], rtol=1e-3)
    assert result.converged[is_healthy].all()
    assert (result.reason[1, 1], result.steps[1, 1]) == ("NON_FINITE", 0)


def test_a_batch_may_be_empty_or_sum_over_its_lanes():
    def solve(centre, mix):
        return jb.minimize(lambda x: (x - mix(centre)) ** 2, 0.0, jb.newton(), gtol=1e-4).params

    assert jax.jit(jax.vmap(lambda c: solve(c, abs)))(jnp.zeros(0)).shape == (0,)
    shared = jax.vmap(lambda c: solve(c, lambda c: lax.psum(c, "lanes")), axis_name="lanes")
    np.testing.assert_allclose(jax.jit(shared)(jnp.arange(3.0)), 3, rtol=1e-5)


def test_an_update_is_differentiated_in_both_modes():
    tx = jb.newton(damping=0.0)

    def step(centre):
        loss, x = lambda x: jnp.sum(jnp.cosh(x - centre)), jnp.zeros(2)
        return tx.update(jax.grad(loss)(x), tx.init(x), x, value_fn=loss)[0].sum()

    for derivative in (jax.grad, jax.jacfwd):
        found = derivative(jax.jit(step))(0.5)
        assert found == pytest.approx(2 / np.cosh(0.5) ** 2, rel=1e-5)


def test_a_run_from_python_compiles_each_of_its_programs_once(compilations):
    start, data = jnp.ones(3), 2 * np.exp(-3 * TIMES) + 0.01 * np.sin(99 * TIMES)
    compilations.clear()
    assert jb.minimize(DECAY, start, jb.levenberg_marquardt(), args=(data,)).converged
    assert len(compilations) == 3  # The start, the steps and the verdict.


def test_it_runs_without_jit():
    with jax.disable_jit():
        result = jb.minimize(lambda x: (x - 3) ** 2, 0.0, optax.sgd(0.5), gtol=1e-6)
    assert (result.params, result.reason) == (3, "CONVERGED")
