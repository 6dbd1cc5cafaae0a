"""Run by test_devices.py in a process with four virtual CPU devices."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxopt_book as jb
from jaxopt_book.core.names import BOOK_OPTIMIZERS
from jaxopt_book.harness import ImageTask, load_data
from jaxopt_book.harness.contenders import contenders
from jaxopt_book.harness.feed import Feed
from jaxopt_book.harness.step import Stepper

MATRIX_FREE = [
    "steepest_descent",
    "conjugate_gradient",
    "lbfgs",
    "newton_cg",
    "trust_region",
    "hessian_free",
]
SHARDED = {name: getattr(jb, name)(0.01) for name in BOOK_OPTIMIZERS} | {
    name: getattr(jb, name)() for name in MATRIX_FREE
}
RNG = np.random.default_rng(0)
PARAMS = {
    "rows": RNG.normal(size=(52, 7)).astype("f"),
    "columns": RNG.normal(size=(7, 52)).astype("f"),
}
MOVES_DATA = re.compile(r" (all-gather|all-to-all|collective-permute)(-start)?\(")


def loss(params):
    return sum(jnp.sum(jnp.cosh(leaf - 1)) for leaf in params.values())


def sharded_run(optimizer, axis_type, steps=1, start=PARAMS):
    """The compiled step, which matches one device's, and the parameters and states it met."""
    mesh = Mesh(np.array(jax.devices()), ("x",), axis_types=(axis_type,))
    layout = {"rows": NamedSharding(mesh, P("x")), "columns": NamedSharding(mesh, P(None, "x"))}
    tx = jb.bind(optimizer, loss)

    @jax.jit
    def run(params, state):
        for _ in range(steps):
            updates, state = tx.update(jax.grad(loss)(params), state, params)
            params = optax.apply_updates(params, updates)
        return params, state

    expected = run(start, tx.init(start))[0]
    with jax.set_mesh(mesh):
        params = jax.device_put(start, layout)
        first = tx.init(params)
        program = run.lower(params, first).compile()
        params, state = program(params, first)
    chex.assert_trees_all_close(*jax.device_get((params, expected)), atol=1e-4)
    return program.as_text(), jax.tree.leaves((params, first, state))


def is_quartered(leaf):
    return leaf.addressable_shards[0].data.size == leaf.size // 4


@pytest.mark.parametrize(
    ("name", "axis_type"),
    [(name, AxisType.Auto) for name in SHARDED]
    + [(name, AxisType.Explicit) for name in ("adam", "lbfgs", "newton_cg")],
)
def test_state_follows_the_parameters_and_nothing_is_gathered(name, axis_type):
    program, arrays = sharded_run(SHARDED[name], axis_type)
    assert all(is_quartered(leaf) for leaf in arrays if 52 in leaf.shape)
    assert not MOVES_DATA.search(program)
    assert not re.search(r"f32\[[\d,]*\b52\b", program)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("make", [jb.soap, jb.kl_shampoo])
def test_matrix_rules_keep_their_moments_and_factors_sharded(make, axis_type, x64):
    # The long side's statistic has a low rank, and in float32 rounding chooses much of its basis.
    start = jax.tree.map(lambda leaf: leaf.astype(float), PARAMS)
    _, arrays = sharded_run(make(0.01), axis_type, steps=3, start=start)
    assert any(leaf.shape[-2:] == (52, 52) for leaf in arrays)
    assert all(is_quartered(leaf) for leaf in arrays if 52 in leaf.shape)


def spread(array, axis_type, *spec):
    mesh = Mesh(np.array(jax.devices()), ("x",), axis_types=(axis_type,))
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


@pytest.mark.parametrize("name", ["lbfgs", "bfgs", "newton", "levenberg_marquardt"])
def test_minimize_takes_explicitly_sharded_parameters_and_data(name):
    start, x = PARAMS["columns"][:3, :4], PARAMS["rows"][:8, :3]

    def solve(start, x):
        objective = jb.LeastSquares(lambda w: (jnp.tanh(x) - 0.3 * w.sum(), w - 1))
        return jb.minimize(objective, start, getattr(jb, name)(), max_steps=3).params

    found = solve(spread(start, AxisType.Explicit, None, "x"), spread(x, AxisType.Explicit, "x"))
    assert is_quartered(found)
    np.testing.assert_allclose(found, solve(start, x), atol=1e-4)


def test_diagnose_takes_explicitly_sharded_parameters():
    x = PARAMS["rows"][:4, :3]
    found = jb.diagnose(loss, {"x": spread(x, AxisType.Explicit, "x")})
    assert found.highest.value == pytest.approx(np.cosh(x - 1).max(), rel=1e-4)


def test_many_fits_spread_over_devices():
    def solve(y):
        return jb.minimize(lambda x, y: jnp.cosh(x - y).sum(), jnp.zeros(7), args=(y,)).params

    ys, solve_all = spread(PARAMS["rows"], AxisType.Auto, "x"), jax.vmap(solve)
    by_hand = jax.shard_map(
        solve_all, mesh=ys.sharding.mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False
    )
    for way in (solve_all, by_hand):
        np.testing.assert_allclose(jax.jit(way)(ys), ys, atol=1e-4)


def test_each_device_computes_a_quarter_of_a_training_step():
    feed = Feed(ImageTask(load_data("digits")), 52)
    program = Stepper(feed, *contenders("adam", None, "linear")).step.as_text()
    assert "all-reduce" in program
    assert "f32[13,10]" in program
    assert "f32[52,10]" not in program
