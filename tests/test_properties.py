"""One table of properties, run over every exported optimizer."""

import inspect
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from jaxopt_book.core.names import BOOK_OPTIMIZERS

MATRIX_RULES = ["soap", "kl_shampoo"]
RULES = [*BOOK_OPTIMIZERS, *MATRIX_RULES]


def with_rate(link):
    return lambda rate=0.02: optax.chain(link(), jb.sgd(rate))


GRADIENT_ONLY = {
    **{name: lambda rate=0.02, name=name: getattr(jb, name)(rate) for name in RULES},
    **{f"scale_by_{name}": with_rate(getattr(jb, f"scale_by_{name}")) for name in RULES},
}


def with_search(link):
    return lambda: optax.chain(link(), optax.scale(-1.0), jb.wolfe_line_search())


DIRECTIONS = ["newton_cg", "conjugate_gradient", "bfgs", "lbfgs", "ssbroyden"]
OTHER_METHODS = [
    "steepest_descent",
    "newton",
    "saddle_free_newton",
    "levenberg_marquardt",
    "trust_region",
    "hessian_free",
]
USES_OBJECTIVE = {
    **{name: getattr(jb, name) for name in DIRECTIONS + OTHER_METHODS},
    **{f"scale_by_{name}": with_search(getattr(jb, f"scale_by_{name}")) for name in DIRECTIONS},
    "wolfe_line_search": with_search(optax.identity),
}
OPTIMIZERS = GRADIENT_ONLY | USES_OBJECTIVE

every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
gradient_only = pytest.mark.parametrize("make", GRADIENT_ONLY.values(), ids=GRADIENT_ONLY)


def loss(params):
    leaves = [leaf - 1 for leaf in jax.tree.leaves(params)]
    squares = [(leaf * leaf.conj()).real.astype(float) for leaf in leaves]
    return sum((jnp.sum(s + s * s / 4) for s in squares), jnp.zeros(()))


def step(tx, params, state):
    value, grads = jax.value_and_grad(loss)(params)
    grads = optax.tree.conj(grads)
    updates, state = tx.update(
        grads, state, params, value=value, grad=grads, value_fn=loss, unknown=1
    )
    return optax.apply_updates(params, updates), state


def train(tx, params, steps=5):
    return jax.lax.scan(
        lambda carry, _: (step(tx, *carry), None), (params, tx.init(params)), length=steps
    )[0]


def start():
    return {"w": jnp.array([[0.5, -0.5], [2.0, 0.0]]), "b": jnp.float32(0.25)}


def test_every_export_is_in_the_table():
    factories = {
        name
        for name in jb.__all__
        if inspect.isfunction(export := getattr(jb, name))
        and inspect.signature(export).return_annotation is optax.GradientTransformationExtraArgs
    }
    assert factories - {"bind"} == set(OPTIMIZERS)


def test_import_loads_nothing_of_the_harness():
    code = "import sys, jaxopt_book; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "optax" in loaded.split()
    assert not {"flax", "matplotlib", "PIL", "pooch", "sklearn"} & set(loaded.split())


@every_optimizer
def test_lowers_the_loss_on_an_awkward_tree_under_strict_promotion(make):
    params = {
        "value": jnp.zeros((2, 3)),
        "grad": [jnp.float32(3), None, jnp.zeros((0, 2))],
        "complex": jnp.array([2j, 0.5]),
        "half": jnp.zeros(2, jnp.bfloat16),
    }
    tx = make()
    assert isinstance(tx, optax.GradientTransformationExtraArgs)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        trained, state = train(tx, params)
    assert loss(trained) < loss(params)
    assert abs(trained["complex"][0].imag) < 2
    chex.assert_trees_all_equal_shapes_and_dtypes((trained, state), (params, tx.init(params)))


@every_optimizer
def test_takes_an_empty_tree(make):
    assert train(make(), {}, 1)[0] == {}


@every_optimizer
def test_jit_with_donation_traces_once_and_matches_eager_steps(make):
    tx = make()
    chex.clear_trace_counter()
    jitted = jax.jit(chex.assert_max_traces(lambda *args: step(tx, *args), 1), donate_argnums=1)
    eager, compiled = [(start(), tx.init(start())) for _ in range(2)]
    for _ in range(2):
        eager, compiled = step(tx, *eager), jitted(*compiled)
    chex.assert_trees_all_close(eager[0], compiled[0], atol=1e-5)


@every_optimizer
def test_vmap_matches_separate_runs(make):
    run = jax.jit(lambda x: train(make(), x, 2)[0])
    starts = jnp.array([[0.0, 3.0], [1.5, -1.0]])
    np.testing.assert_allclose(jax.vmap(run)(starts), [run(x) for x in starts], atol=1e-5)


@every_optimizer
def test_stays_at_a_minimum_in_float16(make):
    trained, state = train(make(), jnp.ones(2, jnp.float16), 2)
    np.testing.assert_array_equal(trained, 1)
    assert all(leaf.dtype != jnp.float16 for leaf in jax.tree.leaves(state))


@every_optimizer
def test_refuses_integer_parameters(make):
    with pytest.raises(TypeError, match=r"params\['n'\] has dtype int"):
        make().init({"n": jnp.arange(3)})


@gradient_only
@pytest.mark.parametrize(
    ("param_dtype", "grad_dtype"), [("bfloat16", "float32"), ("float32", "float64")]
)
def test_wider_gradients_change_no_state_dtype(make, param_dtype, grad_dtype, x64):
    tx, params, grads = make(np.float64(0.02)), jnp.ones(3, param_dtype), jnp.ones(3, grad_dtype)
    _, updates = jax.lax.scan(
        lambda state, _: tx.update(grads, state, params)[::-1], tx.init(params), length=2
    )
    assert updates.dtype == grad_dtype
    assert (updates < 0).all()


@gradient_only
def test_gradient_in_the_learning_rate_matches_finite_differences(make, x64):
    final_loss = jax.jit(
        jax.value_and_grad(lambda rate: loss(train(make(rate), jnp.array([0.0, 1.0, 2.5]))[0]))
    )
    slope = (final_loss(0.02 + 1e-6)[0] - final_loss(0.02 - 1e-6)[0]) / 2e-6
    assert final_loss(0.02)[1] == pytest.approx(float(slope), rel=1e-5)


@gradient_only
def test_update_has_a_finite_derivative_at_zero_gradient(make):
    tx = make()
    assert -np.inf < jax.grad(lambda g: tx.update(g, tx.init(0.0), 0.0)[0])(0.0) < 0


@gradient_only
def test_nan_gradient_is_not_hidden(make):
    tx = make()
    assert jnp.isnan(tx.update(jnp.nan, tx.init(0.0), 0.0)[0])


@pytest.mark.parametrize("name", [n for n in GRADIENT_ONLY if not n.endswith(tuple(MATRIX_RULES))])
def test_state_mirrors_the_parameters(name):
    """The matrix rules also have factors, which do not. Their own tests cover `tree_map_params`."""
    tx = GRADIENT_ONLY[name]()
    state = optax.tree_map_params(tx, lambda _: None, tx.init(start()))
    assert all(leaf.shape == () and leaf.dtype == jnp.int32 for leaf in jax.tree.leaves(state))
