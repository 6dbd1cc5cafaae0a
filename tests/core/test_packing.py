"""`minimize` works on many small leaves as one vector, and nothing shows that but its speed."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb

START = {"w": jnp.full((2, 3), 0.5), "b": jnp.float32(2), "layers": [jnp.zeros(0), -jnp.ones(2)]}
STEPS = {"max_steps": 4, "gtol": 0.0}


def loss(params):
    leaves = enumerate(jax.tree.leaves(params), 1)
    return sum(jnp.sum(jnp.cosh(leaf / n - 0.3 * params["b"] + 1)) for n, leaf in leaves)


@pytest.mark.parametrize(
    "tx", [jb.lbfgs(), jb.bfgs(), jb.nesterov(0.1)], ids=["lbfgs", "bfgs", "rule"]
)
def test_a_result_is_that_of_the_tree_and_can_be_continued(tx):
    result = jb.minimize(loss, START, tx, history=True, **STEPS)
    on_the_tree = jb.minimize(loss, START, optax.chain(tx), history=True, **STEPS)
    chex.assert_trees_all_close(
        (result.params, result.history.params, result.state),
        (on_the_tree.params, on_the_tree.history.params, on_the_tree.state[0]),
        rtol=1e-2,
        atol=1e-3,
    )
    half = jb.minimize(loss, START, tx, max_steps=2, gtol=0.0)
    continued = jb.minimize(loss, half, tx, max_steps=2, gtol=0.0)
    chex.assert_trees_all_close(continued.params, result.params, rtol=1e-4, atol=1e-5)


def test_the_optimizers_own_code_does_not_grow_with_the_leaves():
    def operations(count):
        def solve(params):
            loss = lambda p: jnp.sum(jnp.cosh(jnp.concatenate(p) - 1))  # noqa: E731
            return jb.minimize(loss, params, jb.lbfgs()).value

        text = jax.jit(solve).lower(jnp.split(jnp.zeros(120), count)).as_text()
        return text.count("stablehlo.multiply")

    assert operations(30) == operations(3)


def test_the_leaf_with_a_nan_gradient_is_named():
    start = {"a": jnp.ones(3), "b": jnp.array([1.0, 0.0]), "c": jnp.ones(2)}
    result = jb.minimize(lambda p: sum(jnp.sqrt(x).sum() for x in p.values()), start, jb.lbfgs())
    assert "params['b']" in result.message


def test_soap_keeps_its_matrices():
    result = jb.minimize(loss, START, jb.soap(0.01), max_steps=1)
    expected = jb.soap(0.01).init(START)
    assert jax.tree.map(np.shape, result.state) == jax.tree.map(np.shape, expected)
