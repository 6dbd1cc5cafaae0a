"""Optimizer states that releases 0.2.0 and 0.6.0 saved load, and go on as they did there."""

import pickle
from pathlib import Path

import chex
import flax.serialization
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxopt_book as jb
from tests.test_properties import OPTIMIZERS, loss, start, step, with_rate

STORED = Path(__file__).with_name("stored") / "states-0.2.0.msgpack"
SAVED = flax.serialization.msgpack_restore(STORED.read_bytes())
SAVED_BY_0_6 = flax.serialization.msgpack_restore(
    STORED.with_name("states-0.6.0.msgpack").read_bytes()
)


# What `soap` had as defaults then.
SOAP = {"b1": 0.9, "b2": 0.99, "refresh_every": 20, "nesterov": False}
AS_THEN = OPTIMIZERS | {
    "soap": lambda: jb.soap(0.02, **SOAP),
    "scale_by_soap": with_rate(lambda: jb.scale_by_soap(**SOAP)),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_state_goes_on_training(name):
    tx, saved = AS_THEN[name](), SAVED[name]

    def restore(target):
        return flax.serialization.from_state_dict(target, saved["state"])

    state = tx.init(start())
    state = jb.upgrade_soap_state(restore, state, start()) if "soap" in name else restore(state)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, tx.init(start()))
    params, _ = jax.jit(step, static_argnums=0)(tx, saved["params"], state)
    chex.assert_trees_all_close(params, saved["next"], atol=1e-3)
    assert loss(params) <= loss(saved["params"])


@pytest.mark.parametrize("name", SAVED_BY_0_6)
def test_a_state_of_release_0_6_loads_unchanged_and_continues(name):
    tx, saved = OPTIMIZERS[name](), SAVED_BY_0_6[name]
    state = flax.serialization.from_state_dict(tx.init(start()), saved["state"])
    chex.assert_trees_all_equal_shapes_and_dtypes(state, tx.init(start()))
    params, _ = jax.jit(step, static_argnums=0)(tx, saved["params"], state)
    chex.assert_trees_all_close(params, saved["next"], atol=1e-3)


@pytest.mark.parametrize("name", ["soap", "kl_shampoo"])
def test_a_matrix_state_of_release_0_6_continues_for_every_kind_of_leaf(name):
    """Twelve steps, and the updates that the thirteenth gave."""
    file = STORED.with_name("matrix-states-0.6.0.msgpack")
    saved = flax.serialization.msgpack_restore(file.read_bytes())[name]
    params, keep_norms = saved["params"], {key: key == "dense" for key in saved["params"]}
    tx = getattr(jb, name)(0.01, max_dim=8, weight_decay=0.1, keep_norms=keep_norms)
    state = flax.serialization.from_state_dict(tx.init(params), saved["state"])
    updates = jax.jit(tx.update)(saved["grads"], state, params)[0]
    chex.assert_trees_all_close(updates, saved["updates"], atol=1e-5)


def test_soap_keeps_what_it_learned_of_every_kind_of_leaf():
    """Twelve steps with max_dim=8, and the updates that the thirteenth gave."""
    saved = flax.serialization.msgpack_restore(STORED.with_name("soap-0.2.0.msgpack").read_bytes())
    params, tx = saved["params"], jb.soap(0.01, max_dim=8, weight_decay=0.1, **SOAP)
    state = jb.upgrade_soap_state(
        lambda target: flax.serialization.from_state_dict(target, saved["state"]),
        tx.init(params),
        params,
        saved_max_dim=8,
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(state, tx.init(params))
    updates = jax.jit(tx.update)(saved["grads"], state, params)[0]
    for name, then in saved["updates"].items():
        if name in ("dense", "tall", "kernel", "long", "vector"):  # Rotated as they were.
            np.testing.assert_allclose(updates[name], then, atol=1e-5)
        else:
            sizes = np.linalg.norm(updates[name]), np.linalg.norm(then)
            assert np.vdot(updates[name], then).real > 0.6 * np.prod(sizes)
            assert 0.5 < sizes[0] / sizes[1] < 2


def test_a_soap_state_that_was_not_upgraded_gets_the_remedy():
    tx = jb.soap()
    state = tx.init(start())
    state = (state[0]._replace(factors=SAVED["soap"]["state"]["0"]["factors"]), *state[1:])
    with pytest.raises(ValueError, match="upgrade_soap_state"):
        tx.update(start(), state)


@pytest.mark.parametrize(
    "path",
    [
        "first_order.soap.SoapState",
        "first_order.soap.Factors",
        "parts.method.MethodState",
        "parts.direction.DirectionState",
        "first_order.nesterov.NesterovState",
        "first_order.nesterov.ScaleByNesterovState",
    ],
)
def test_pickles_find_the_classes_that_they_name(path):
    module, name = f"jaxopt_book.{path}".rsplit(".", 1)
    assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name


def test_hessian_free_restores_the_plain_tuple_that_was_its_state(tmp_path):
    state = jb.hessian_free().init(start())
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", tuple(state))
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", state)
    chex.assert_trees_all_equal(restored, state, pickle.loads(pickle.dumps(state)))
