"""Weight decay and frozen leaves beside each optimizer: the right numbers, or an error."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt_book as jb
from tests.compose.test_composition import NAMES, assert_as_bare, every_name, run, theta
from tests.test_properties import GRADIENT_ONLY, OPTIMIZERS, loss, start


@every_name
def test_weight_decay_is_right_or_refused(name):
    tx = optax.chain(optax.add_decayed_weights(0.5), OPTIMIZERS[name]())
    if name not in GRADIENT_ONLY:
        with pytest.raises(ValueError, match="penalty to the loss"):
            run(tx, start())
        return
    expected = theta(OPTIMIZERS[name](), start(), lambda p: loss(p) + optax.tree.norm(p) ** 2 / 4)
    chex.assert_trees_all_close(theta(tx, start()), expected, atol=1e-5)


def step_with(tx, *keywords):
    """The first update, with these of optax's keywords and no `bind` around it."""
    params = start()
    value, grad = jax.value_and_grad(loss)(params)
    known = {"value": value, "grad": grad, "value_fn": loss}
    return tx.update(grad, tx.init(params), params, **{key: known[key] for key in keywords})


DECAY = optax.add_decayed_weights(0.5)


RANDOM = np.random.default_rng(0)
A, Y = RANDOM.normal(size=(12, 3)), RANDOM.normal(size=12)
FIT = jb.LeastSquares(lambda p: A[:, :2] @ p["w"] + A[:, 2] * p["b"] - Y)
ZEROS = {"w": jnp.zeros(2), "b": jnp.float32(0)}
METHODS = [name for name in NAMES if name not in GRADIENT_ONLY]
OWN_DECAY = optax.stateless(lambda updates, p: optax.tree.add_scale(updates, 0.5, p))


def end_with_bare_keywords(tx, keywords=("value", "grad"), steps=60, wrap=jax.jit):
    def step(params, state):
        known = dict(zip(("value", "grad"), jax.value_and_grad(FIT)(params)))
        given = {key: known[key] for key in keywords}
        updates, state = tx.update(known["grad"], state, params, value_fn=FIT, **given)
        return optax.apply_updates(params, updates), state

    step, carry = wrap(step), (ZEROS, tx.init(ZEROS))
    for _ in range(steps):
        carry = step(*carry)
    return np.r_[carry[0]["w"], carry[0]["b"]]


def ridge(*rates):
    return np.linalg.solve(A.T @ A + np.diag(np.broadcast_to(rates, 3)), A.T @ Y)


@pytest.mark.parametrize("name", METHODS)
def test_weight_decay_with_bare_keywords_leads_to_the_ridge_optimum(name):
    found = end_with_bare_keywords(optax.chain(DECAY, OPTIMIZERS[name]()))
    np.testing.assert_allclose(found, ridge(0.5), atol=2e-4)


@pytest.mark.parametrize(
    ("tx", "rates"),
    [
        (optax.chain(OWN_DECAY, jb.newton()), [0.5]),
        (optax.chain(optax.add_decayed_weights(50.0), jb.newton()), [50]),
        (optax.chain(optax.add_decayed_weights(np.float32(0)), jb.newton()), [0]),
        (optax.named_chain(("a", DECAY), ("clip", optax.clip(1)), ("b", jb.newton())), [0.5]),
        (
            optax.chain(optax.add_decayed_weights(0.5, {"w": True, "b": False}), jb.newton()),
            [0.5, 0.5, 0],
        ),
        (optax.chain(DECAY, jb.bind(jb.newton(), FIT)), [0.5]),
    ],
)
def test_weight_decay_is_read_from_the_update_whoever_adds_it(tx, rates):
    for keywords, wrap in [(("value", "grad"), jax.jit), ((), lambda step: step)]:
        found = end_with_bare_keywords(tx, keywords, 8, wrap)
        np.testing.assert_allclose(found, ridge(*rates), atol=1e-5)


def test_weight_decay_before_a_direction_is_refused_since_its_search_cannot_know():
    tx = optax.chain(DECAY, jb.scale_by_lbfgs(), optax.scale(-1), jb.wolfe_line_search())
    with pytest.raises(Exception, match="penalty to the loss"):
        step_with(tx, "value", "grad", "value_fn")[0]["w"].block_until_ready()


def test_a_link_that_solves_a_problem_of_its_own_is_no_obstacle():
    def scaled_by_a_solution(updates, _):
        one = jb.minimize(lambda x: (x - 1) ** 2, 0.0, jb.newton()).params
        return optax.tree.scale(one, updates)

    tx = optax.chain(optax.stateless(scaled_by_a_solution), jb.newton())
    np.testing.assert_allclose(end_with_bare_keywords(tx, steps=2), ridge(0), atol=1e-5)


@pytest.mark.parametrize("name", METHODS)
def test_a_leaf_that_arrives_as_zero_stays(name):
    hold = optax.stateless(lambda updates, _: updates | {"b": updates["b"] * 0})
    found = end_with_bare_keywords(optax.chain(hold, OPTIMIZERS[name]()))
    assert found[2] == 0
    np.testing.assert_allclose(found[:2], np.linalg.lstsq(A[:, :2], Y)[0], atol=2e-4)


def test_weight_decay_that_misleads_no_method_is_allowed():
    plain = step_with(jb.lbfgs(), "value_fn")[0]
    switched_off = optax.chain(optax.add_decayed_weights(np.float32(0)), jb.lbfgs())
    assert_as_bare(theta(switched_off, start()), "lbfgs")
    chex.assert_trees_all_close(step_with(switched_off, "value_fn")[0], plain)
    decoupled = optax.chain(jb.lbfgs(), optax.add_decayed_weights(-0.5))
    expected = optax.tree.add_scale(plain, -0.5, start())
    chex.assert_trees_all_close(step_with(decoupled, "value_fn")[0], expected)
    searched = optax.chain(optax.adamw(0.1), jb.wolfe_line_search())
    assert step_with(searched, "value_fn")[1][-1].value < loss(start())


def test_weight_decay_on_the_leaves_of_another_optimizer_is_allowed():
    split = optax.partition({"w": jb.lbfgs(), "b": optax.sgd(0.0)}, {"w": "w", "b": "b"})
    decay = optax.add_decayed_weights(0.5, {"w": False, "b": True})
    chex.assert_trees_all_close(theta(optax.chain(decay, split), start()), theta(split, start()))


FROZEN = {"w": False, "b": True}


@every_name
def test_frozen_leaves_stay_and_the_rest_train_as_if_alone(name):
    tx, first = OPTIMIZERS[name](), start()
    alone = theta(tx, first["w"], lambda w: loss(first | {"w": w}))
    ways = [optax.selective_transform(tx, freeze_mask=FROZEN)]
    if name in GRADIENT_ONLY:
        ways.append(optax.chain(optax.freeze(FROZEN), tx))
    for way in ways:
        chex.assert_trees_all_close(theta(way, first), first | {"w": alone}, atol=2e-4)


@pytest.mark.parametrize(
    "tx",
    [
        optax.chain(optax.freeze(FROZEN), jb.nesterov(0.1)),
        optax.chain(jb.momentum(0.1), optax.freeze(FROZEN)),
        optax.chain(optax.freeze(FROZEN), jb.trust_region()),
        optax.chain(jb.newton(), optax.freeze(FROZEN)),
        optax.chain(jb.lbfgs(), optax.stateless(lambda u, _: u | {"b": 0 * u["b"]})),
        optax.chain(jb.sgd(0.1), optax.freeze(FROZEN), optax.scale(2.0)),
        optax.chain(optax.masked(jb.lbfgs(), {"w": True, "b": False}), optax.freeze(FROZEN)),
    ],
)
def test_minimize_converges_beside_frozen_leaves(tx):
    result = jb.minimize(lambda p: jnp.cosh(p["w"] - p["b"]) + p["b"], {"w": 0.0, "b": 1.0}, tx)
    assert result.converged
    chex.assert_trees_all_close(result.params, {"w": 1.0, "b": 1.0}, atol=1e-4)


def test_a_constant_gradient_does_not_pass_for_a_frozen_leaf():
    tx = optax.chain(optax.freeze({"w": False, "b": False}), jb.sgd(0.25))
    result = jb.minimize(lambda p: p["w"] ** 2 + p["b"], {"w": 1.0, "b": 0.0}, tx, max_steps=40)
    assert (result.reason, result.params["b"]) == ("MAX_STEPS", -10)


@pytest.mark.parametrize(
    ("first", "last"), [(optax.clip(0.01), jb.lbfgs()), (jb.sgd(1.0), jb.wolfe_line_search())]
)
def test_a_changed_gradient_is_not_taken_for_the_true_one(first, last):
    expected = step_with(optax.chain(first, last), "value", "grad", "value_fn")
    for found in (
        step_with(optax.chain(first, last), "value_fn"),
        step_with(optax.chain(first, jb.bind(last, loss))),
    ):
        chex.assert_trees_all_close(found, expected, rtol=1e-4)


def test_weight_decay_inside_a_branch_is_refused_and_clipping_is_not():
    def guarded(link):
        return optax.apply_if_finite(optax.chain(link, jb.lbfgs()), 3)

    with pytest.raises(ValueError, match="penalty to the loss"):
        run(guarded(optax.add_decayed_weights(0.5)), start())
    assert_as_bare(theta(guarded(optax.clip(1e3)), start()), "lbfgs")


@pytest.mark.parametrize("opaque_mode", [False, True])
def test_sharpness_aware_minimization_runs(opaque_mode):
    tx = optax.contrib.sam(optax.sgd(0.03), optax.sgd(0.01), opaque_mode=opaque_mode)
    result = jb.minimize(FIT, ZEROS, optax.chain(optax.clip(9), tx))
    assert result.converged
    for found in (result.params, theta(tx, ZEROS, FIT, noise=(0.0,) * 301)):
        np.testing.assert_allclose(np.r_[found["w"], found["b"]], ridge(0), atol=1e-4)


@every_name
def test_update_takes_its_arguments_by_name(name):
    grad = jax.grad(loss)(start())
    for tx in (OPTIMIZERS[name](), jb.bind(OPTIMIZERS[name](), loss)):
        named = {"updates": grad, "state": tx.init(start()), "params": start(), "value_fn": loss}
        assert jax.eval_shape(lambda tx=tx, named=named: tx.update(**named))[0].keys() == {"w", "b"}


def test_the_state_of_hessian_free_has_the_fields_of_a_method():
    tx = jb.hessian_free()
    assert tx.init(start()).status == jb.StepStatus.RUNNING
    assert step_with(tx, "value_fn")[1].status == jb.Status.ACCEPTED == jb.StepStatus.ACCEPTED


def test_half_precision_parameters_are_rounded_in_a_way_that_xla_must_keep():
    tx, x = jb.bind(jb.lbfgs(), loss), jnp.zeros(3, jnp.bfloat16)
    step = jax.jit(lambda x: tx.update(jax.grad(loss)(x), tx.init(x), x))
    assert "reduce_precision" in step.lower(x).as_text()
    updates, state = step(x)
    assert state.value == pytest.approx(float(loss(x + updates)), rel=1e-2)


@pytest.mark.parametrize("name", ["newton", "lbfgs", "levenberg_marquardt"])
def test_freezing_after_a_method_with_bare_keywords_is_refused_in_eager_updates(name):
    tx = optax.chain(OPTIMIZERS[name](), optax.freeze(FROZEN))
    with pytest.raises(ValueError, match=r"params\['b'\] ignored its step.*before the method"):
        end_with_bare_keywords(tx, steps=2, wrap=lambda step: step)


@pytest.mark.parametrize("factor", [0.5, 0.9, lambda step: jnp.minimum(step // 3, 1.0)])
def test_scaling_after_a_method_is_not_taken_for_freezing(factor):
    tx = optax.chain(jb.newton(), optax.scale_by_learning_rate(factor, flip_sign=False))
    found = end_with_bare_keywords(tx, steps=40, wrap=lambda step: step)
    np.testing.assert_allclose(found, ridge(0), atol=1e-5)
