"""Every optimizer inside optax's wrappers and the frameworks, checked on values."""

import functools
import re

import chex
import flax.serialization
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from tests.test_properties import GRADIENT_ONLY, MATRIX_RULES, OPTIMIZERS, loss, start

NAMES = [name for name in OPTIMIZERS if not name.startswith(("scale_by", "wolfe"))]
every_name = pytest.mark.parametrize("name", NAMES)
STEPS = 3


def run(tx, params, objective=loss, noise=(0.0,) * STEPS):
    """Train through `bind`, adding each entry of `noise` to one step's gradient."""
    tx = jb.bind(tx, objective)

    def step(carry, offset):
        params, state = carry
        grads = jax.tree.map(lambda g: g + offset, jax.grad(objective)(params))
        updates, state = tx.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, tx.init(params)), jnp.array(noise))[0]


def theta(*arguments, **keywords):
    return jb.eval_params(*run(*arguments, **keywords))


@functools.cache
def bare(name):
    return run(OPTIMIZERS[name](), start())


def assert_as_bare(params, name):
    chex.assert_trees_all_close(params, jb.eval_params(*bare(name)), atol=2e-4)


@every_name
def test_nested_wrappers_that_should_change_nothing(name):
    """Micro-batches whose noise cancels, a skipped NaN, injected settings, and idle clipping."""
    static = {"lbfgs": ["memory_size"], **dict.fromkeys(MATRIX_RULES, ("max_dim",))}.get(name, [])
    factory = optax.inject_hyperparams(getattr(jb, name), static)
    inner = factory(optax.constant_schedule(0.02)) if name in GRADIENT_ONLY else factory()
    chained = optax.named_chain(
        ("clip", optax.clip_by_global_norm(1e3)), ("step", optax.chain(inner))
    )
    accumulating = optax.MultiSteps(chained, 2)
    tx = optax.apply_if_finite(
        optax.GradientTransformationExtraArgs(accumulating.init, accumulating.update), 5
    )
    assert_as_bare(theta(tx, start(), noise=[1, -1, np.nan, 0.5, -0.5, -2, 2]), name)


@every_name
def test_partition_and_masked_train_their_own_leaves(name):
    def whole(params):
        return loss(params["mine"]) + params["other"] ** 2 + params["frozen"] ** 2

    inner = optax.chain(
        optax.masked(OPTIMIZERS[name](), {"mine": True, "other": False, "frozen": False}),
    )
    tx = optax.partition(
        {"mine": inner, "other": optax.sgd(0.25), "frozen": optax.set_to_zero()},
        {key: key for key in ("mine", "other", "frozen")},
    )
    params = theta(tx, {"mine": start(), "other": jnp.float32(1), "frozen": jnp.float32(1)}, whole)
    assert_as_bare(params["mine"], name)
    assert (params["other"], params["frozen"]) == (0.5**STEPS, 1)


@every_name
def test_state_is_plain_arrays_that_round_trip(name, tmp_path):
    import orbax.checkpoint as ocp

    tx, (params, state) = OPTIMIZERS[name](), bare(name)
    blank = tx.init(params)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state))
    chex.assert_trees_all_equal(
        flax.serialization.from_bytes(blank, flax.serialization.to_bytes(state)), state
    )
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        chex.assert_trees_all_equal(checkpointer.restore(tmp_path / "state", blank), state)
    zeroed = optax.tree_map_params(tx, lambda _: None, state)
    assert not {leaf.shape for leaf in jax.tree.leaves(zeroed)} & {params["w"].shape}


@pytest.mark.parametrize("method", [jb.lbfgs(), jb.newton(), jb.levenberg_marquardt()])
def test_active_clipping_still_converges(method):
    tx = optax.chain(optax.clip_by_global_norm(300.0), method)
    result = jb.minimize(jb.LeastSquares(lambda x: x**3 - 8), jnp.array([4.0, 1.0]), tx)
    assert result.converged
    np.testing.assert_allclose(result.params, 2, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in NAMES if name in GRADIENT_ONLY])
def test_vmap_over_learning_rates(name):
    swept = jax.vmap(lambda rate: theta(OPTIMIZERS[name](rate), start()))(jnp.array([0.0, 0.02]))
    chex.assert_trees_all_close(jax.tree.map(lambda a: a[0], swept), start())
    assert_as_bare(jax.tree.map(lambda a: a[1], swept), name)


@pytest.mark.parametrize("method", [jb.lbfgs(), jb.trust_region()])
def test_meta_gradient_through_a_search_is_refused(method):
    with pytest.raises(TypeError, match="minimize instead"):
        jax.grad(lambda x: loss(theta(method, x)))(jnp.zeros(2))


@pytest.mark.parametrize(
    ("tx", "message"),
    [
        (optax.masked(jb.lbfgs(), {"w": True, "b": False}), "bind"),
        (optax.chain(optax.MultiSteps(jb.lbfgs(), 2)), "MultiSteps"),
        (optax.flatten(jb.lbfgs()), "flatten"),
    ],
)
def test_combinations_that_cannot_work_are_named(tx, message):
    params = start()
    with pytest.raises((TypeError, ValueError), match=message):
        tx.update(params, tx.init(params), params, value_fn=lambda p: p["w"].sum() * p["b"])


def test_traced_memory_size_is_named():
    with pytest.raises(TypeError, match="static_args"):
        jax.jit(optax.inject_hyperparams(jb.lbfgs)().init)(start())


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.slow
def test_lowers_for_accelerators_with_products_in_full_precision(name):
    params = start()
    tx = jb.bind(OPTIMIZERS[name](), jb.LeastSquares(lambda p: jnp.sin(p["w"]) * p["b"]))
    step = jax.jit(lambda params, state: tx.update(params, state, params))
    exported = jax.export.export(step, platforms=["cuda", "tpu"])(params, tx.init(params))
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    holds_matrices = re.search("soap|shampoo|bfgs|broyden|newton$|marquardt|trust_region", name)
    assert bool(products) == bool(holds_matrices)
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
