"""Interrupting, continuing, watching and recording a run."""

import os
import signal
import threading

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from jaxopt_book.drivers import running

ROSENBROCK = jb.problems.rosenbrock()


@pytest.mark.skipif(os.name != "posix", reason="It sends itself a signal.")
def test_ctrl_c_ends_an_endless_run():
    def run(steps):
        # An oscillation, which neither converges nor stalls.
        return jb.minimize(jnp.abs, 0.25, jb.sgd(1.0), max_steps=steps)

    # A process that a shell started in the background inherits SIGINT as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert run(10).reason == "MAX_STEPS"
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(2**32)
    assert run(10).steps == 10  # The device is free again.


@pytest.mark.parametrize("steps", [2**32, 1e12, np.int64(2**40), float("inf")])
def test_a_huge_limit_on_steps_is_no_limit(steps):
    assert jb.minimize(jnp.cosh, 1.0, jb.sgd(0.5), max_steps=steps).converged


@pytest.mark.parametrize("optimizer", [None, jb.lbfgs(), jb.nesterov(1e-4), optax.adam(0.01)])
def test_a_continued_run_is_the_same_run(optimizer):
    def run(start, steps):
        return jb.minimize(ROSENBROCK.value_fn, start, optimizer, max_steps=steps)

    whole, continued = run(ROSENBROCK.start, 6), run(run(ROSENBROCK.start, 2), 4)
    chex.assert_trees_all_close(continued.params, whole.params, rtol=1e-4)
    assert continued.steps == 4


def test_the_start_and_the_result_that_is_continued_are_left_whole():
    start = jnp.array([1.0, 2.0])
    first = jb.minimize(ROSENBROCK.value_fn, start, jb.lbfgs(), max_steps=2)
    before = jax.device_get(first)
    jb.minimize(ROSENBROCK.value_fn, first, jb.lbfgs())
    chex.assert_trees_all_equal((first.params, first.state), (before.params, before.state))
    assert start.tolist() == [1, 2]


def test_a_converged_run_stays_converged_and_another_optimizer_is_refused():
    result = jb.minimize(lambda x: x**4, 1.0)
    assert jb.minimize(lambda x: x**4, result).converged
    with pytest.raises(ValueError, match="same optimizer"):
        jb.minimize(lambda x: x**4, result, jb.adam())


def test_history_and_progress(capsys):
    def run(c):
        options = {"gtol": 2.0, "max_steps": 5, "history": True, "progress": 2}
        return jb.minimize(lambda x: (x - c) ** 2, 0.0, jb.sgd(0.25), **options)

    for way in (run, jax.jit(run)):
        result = way(8.0)
        assert result.history.params.tolist() == [0, 4, 6, 7, 7, 7]
        assert result.history.value.tolist() == [64, 16, 4, 1, 1, 1]
        jax.effects_barrier()
        first, last = capsys.readouterr().out.splitlines()
        assert first.split()[:4] == ["step", "2", "loss", "4"]
        assert last.endswith("CONVERGED")


def test_the_host_is_called_only_for_a_line(monkeypatch):
    calls = []
    monkeypatch.setattr(running, "_print_line", lambda steps, *_: calls.append(int(steps)))
    jax.vmap(lambda x: jb.minimize(jnp.cosh, x, jb.sgd(1e-4), max_steps=300, progress=100))(
        jnp.array([1.0, 2.0])
    )
    jax.effects_barrier()
    assert sorted(calls) == [100, 100, 200, 200, 300, 300]


def test_a_large_history_holds_the_steps_that_were_taken():
    def run(start, rate):
        return jb.minimize(lambda x: x @ x / 2, start, jb.sgd(rate), gtol=1e-3, history=True)

    assert run(jnp.ones(400_000), 1.0).history.params.shape == (2, 400_000)
    longer = run(jnp.ones(400_000), 0.1).history
    np.testing.assert_allclose(longer.params[:, 0], 0.9 ** np.arange(67), rtol=1e-4)
    with pytest.raises(ValueError, match=r"in 4 lanes of vmap.*Lower max_steps"):
        jax.vmap(lambda start: run(start, 1.0))(jnp.ones((4, 400_000)))


@pytest.mark.parametrize("name", ["bfgs", "newton", "levenberg_marquardt"])
def test_the_memory_limit_counts_the_lanes_of_vmap(name):
    def run(c):
        return jb.minimize(lambda x: jnp.cosh(x - c).sum(), jnp.zeros(10_000), getattr(jb, name)())

    with pytest.raises(ValueError, match=r"128\.0 GB of memory in 64 lanes"):
        jax.eval_shape(jax.vmap(jax.vmap(jax.jit(run))), jnp.ones((32, 2)))
