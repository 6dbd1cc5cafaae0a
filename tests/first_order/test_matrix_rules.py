"""SOAP and KL-Shampoo."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg

import jaxopt_book as jb

LINKS = {"soap": jb.scale_by_soap, "kl_shampoo": jb.scale_by_kl_shampoo}
both_links = pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
both = pytest.mark.parametrize("make", [jb.soap, jb.kl_shampoo])


def run(tx, grads):
    first = jax.tree.map(lambda g: g[0], grads)
    return jax.lax.scan(lambda state, g: tx.update(g, state)[::-1], tx.init(first), grads)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def refreshed(statistic, basis, blocks):
    """One step of orthogonal iteration in each diagonal block."""
    parts = []
    for block in blocks:
        s, q = statistic[block, block], basis[block, block]
        image = s / np.trace(s) @ q + np.finfo(float).eps ** 0.75 * q
        parts.append(np.linalg.qr(image[:, np.argsort(-np.diag(q.T @ image))])[0])
    return scipy.linalg.block_diag(*parts) if parts else basis


def transcription(name, grads, row_blocks, column_blocks, b1=0.8, b2=0.95, period=5):
    """The docstrings' rules, with the momentum and the statistics in the original basis."""
    m, n = grads.shape[1:]
    p, q, mean, r = np.eye(m), np.eye(n), 0, 0
    left, right = np.zeros((m, m)), np.zeros((n, n))
    for t, g in enumerate(grads, 1):
        mean = b1 * mean + (1 - b1) * g
        momentum = (b1 * mean + (1 - b1) * g) / (1 - b1 ** (t + 1))
        squares = (p.T @ g @ q) ** 2
        if name == "soap":
            left, right = b2 * left + (1 - b2) * g @ g.T, b2 * right + (1 - b2) * g.T @ g
            r = b2 * r + (1 - b2) * squares
            variances = r / (1 - b2**t)
        else:
            w = (1 - b2) / (1 - b2**t)
            a = (1 - w) * np.diag(p.T @ left @ p) + w * squares.mean(1)
            b = (1 - w) * np.diag(q.T @ right @ q) + w * squares.mean(0) / a.mean()
            b /= b.mean()
            left = (1 - w) * left + w * g @ q @ np.diag(1 / b) @ q.T @ g.T / n
            right = (1 - w) * right + w * g.T @ p @ np.diag(1 / a) @ p.T @ g / m
            right *= n / np.trace(right)
            variances = np.outer(np.diag(p.T @ left @ p), np.diag(q.T @ right @ q))
        yield p @ (p.T @ momentum @ q / (np.sqrt(variances) + 1e-8)) @ q.T
        if t % period == 0 or t in (1, 2, 4):
            new_p, new_q = refreshed(left, p, row_blocks), refreshed(right, q, column_blocks)
            if name == "soap":
                r = (new_p.T @ p) ** 2 @ r @ (q.T @ new_q) ** 2
            p, q = new_p, new_q


WHOLE = [slice(None)]


@pytest.mark.parametrize("name", LINKS)
@pytest.mark.parametrize(
    ("matrix", "max_dim", "row_blocks", "column_blocks"),
    [
        ((4, 3), 8, WHOLE, WHOLE),
        ((7, 5), 4, [slice(4), slice(4, 7)], [slice(3), slice(3, 5)]),
        ((8, 4), 4, [slice(4), slice(4, 8)], WHOLE),
        ((48, 3), 4, [], WHOLE),
    ],
    ids=["whole", "padded blocks", "equal blocks", "one side"],
)
def test_matches_its_transcription(name, matrix, max_dim, row_blocks, column_blocks, x64):
    grads = normal(30, *matrix)
    ours = run(LINKS[name](refresh_every=5, max_dim=max_dim), grads)[1]
    expected = list(transcription(name, grads, row_blocks, column_blocks))
    np.testing.assert_allclose(ours, expected, atol=1e-6)


@both_links
def test_a_layer_steps_as_its_matrix_whatever_its_axes(link, x64):
    grads = normal(6, 8, 6)
    forms = {
        "dense": lambda g: g,
        "transposed": lambda g: g.mT,
        "window": lambda g: g.reshape(-1, 2, 2, 2, 6),
        "heads": lambda g: g.reshape(-1, 8, 2, 3),
    }
    # No refresh but the early ones falls within these steps.
    steps = run(link(refresh_every=100), {name: form(grads) for name, form in forms.items()})[1]
    for name, form in forms.items():
        np.testing.assert_allclose(steps[name], form(steps["dense"]), atol=1e-9)


@both_links
def test_stacked_layers_step_as_separate_ones_and_never_mix(link):
    grads = jnp.asarray(normal(25, 12, 9, 8))
    stacked = jax.jit(lambda g: run(link(), g)[1])
    separate = run(link(), list(grads.swapaxes(0, 1)))[1]
    np.testing.assert_allclose(stacked(grads), jnp.stack(separate, 1), atol=1e-4)
    np.testing.assert_array_equal(stacked(grads.at[:, 0].mul(-3))[:, 1:], stacked(grads)[:, 1:])


def test_each_basis_is_refreshed_once_a_period_and_all_take_turns():
    tx, grads = jb.scale_by_soap(), jnp.asarray(normal(20, 20, 8, 8))

    def step(state, grad):
        new = tx.update(grad, state)[1]
        ((before, _),), ((after, _),) = state.factors.values(), new.factors.values()
        return new, (before.bases != after.bases).any((1, 2, 3))

    refreshes = jax.lax.scan(step, tx.init(grads[0]), grads)[1][10:]
    np.testing.assert_array_equal(refreshes.sum(0), 1)
    np.testing.assert_array_equal(refreshes.sum(1), 2)


@both
def test_the_program_calls_no_library_on_a_cpu_and_does_not_grow_with_the_layers(make):
    def program(layers):
        params = [jnp.ones((40, 48))] * layers
        traced = jax.jit(make().update).trace(params, make().init(params))
        return traced.lower(lowering_platforms=("cpu",)).as_text()

    few, many = program(2), program(6)
    assert "lapack" not in few
    assert few.count("dot_general") == many.count("dot_general")


@both_links
@pytest.mark.parametrize(("shape", "axes"), [((), None), ((5, 1), None), ((3, 3), {"w": None})])
def test_is_adam_where_there_is_no_matrix(link, shape, axes):
    grads = {"w": jnp.asarray(normal(10, *shape))}
    ours = run(link(axes=axes, nesterov=False), grads)[1]
    chex.assert_trees_all_close(ours, run(optax.scale_by_adam(0.8, 0.95), grads)[1], atol=1e-4)


@both
def test_state_of_an_embedding_stays_small(make):
    shapes = jax.eval_shape(make().init, jax.ShapeDtypeStruct((100_000, 64), jnp.bfloat16))
    copies = 2 if make is jb.soap else 1
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) < (copies + 0.02) * 100_000 * 64


@both_links
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_rank_deficient_gradients_keep_the_bases_orthogonal_and_steps_in_their_span(link, dtype):
    left, right = np.arange(1.0, 7), np.array([1.0, -2, 4, 0])
    grads = jnp.asarray(np.repeat([0, 1], [3, 400])[:, None, None] * np.outer(left, right), dtype)
    state, steps = run(link(b2=0.9), grads)
    (pair,) = state.factors.values()
    for basis in (side.bases[0, 0] for side in pair):
        np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=1e-5)
    expected = np.outer(left, right) / np.linalg.norm(left) / np.linalg.norm(right)
    # KL-Shampoo gives the one row of its eigenbasis a mean square of 1, over four columns.
    length = 1 if link is jb.scale_by_soap else 2
    # A few units of rounding, which vary by processor, leak past the divisor's floor of 100 units.
    np.testing.assert_allclose(steps[-1].astype(float) / length, expected, atol=0.05)


@both_links
def test_steps_do_not_depend_on_the_scale_of_the_loss(link):
    steps, grads = jax.jit(lambda g: run(link(eps=0.0), g)[1]), normal(30, 6, 5).astype("f")
    for scale in (2.0**-40, 2.0**40):
        np.testing.assert_allclose(steps(scale * grads), steps(grads), atol=1e-4)


@pytest.mark.parametrize("late", [np.s_[0, :], np.s_[:, 0], np.s_[:, :]], ids=str)
def test_kl_shampoo_keeps_its_pace_when_a_gradient_first_appears(late):
    grads = normal(60, 12, 8).astype("f")
    grads[(slice(40), *late)] = 0
    sizes = np.sqrt(np.mean(np.square(run(jb.scale_by_kl_shampoo(), grads)[1][40:]), (1, 2)))
    assert 0.15 < sizes.min() < sizes.max() < 3


def test_kl_shampoo_finds_the_kronecker_factors_of_the_gradients():
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(n, n)) + 2 * np.eye(n) for n in (5, 3))
    grads = jnp.asarray(a @ rng.normal(size=(6000, 5, 3)) @ b.T)
    (pair,) = run(jb.scale_by_kl_shampoo(b2=0.9995), grads)[0].factors.values()
    found = np.kron(*(q[0, 0].T @ s[0, 0] @ q[0, 0] for s, q in pair))
    ratios = scipy.linalg.eigvalsh(found, np.kron(a @ a.T, b @ b.T))
    np.testing.assert_allclose(ratios, 1, atol=0.2)


@both
def test_beats_adam_on_a_rotated_ravine(make):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    a = jnp.asarray(rotation * np.geomspace(1, 0.03, 16) @ rotation.T)
    rate, start = optax.cosine_decay_schedule(0.1, 300), jnp.asarray(rng.normal(size=(16, 8)))
    ours, adam = (
        jb.minimize(jb.LeastSquares(lambda w: a @ w), start, tx(rate), max_steps=300).value
        for tx in (make, jb.adam)
    )
    assert ours < adam / 5


@both
@pytest.mark.slow
def test_a_run_can_be_differentiated_through_its_refreshes(make, x64):
    @jax.jit
    @jax.value_and_grad
    def final_loss(rate):
        def step(carry, _):
            updates, state = make(rate).update(carry[0] ** 3, carry[1])
            return (carry[0] + updates, state), None

        w = jnp.asarray(normal(3, 3))
        return jnp.sum(jax.lax.scan(step, (w, make().init(w)), length=5)[0][0] ** 2)

    slope = (final_loss(0.05 + 1e-6)[0] - final_loss(0.05 - 1e-6)[0]) / 2e-6
    assert final_loss(0.05)[1] == pytest.approx(float(slope), rel=1e-4)


def test_an_update_outside_jit_compiles_only_once(compilations):
    tx, w = jb.kl_shampoo(), jnp.ones((3, 2))
    state = tx.update(w, tx.init(w))[1]
    compilations.clear()
    tx.update(w, state)
    assert not compilations


@both
def test_weight_decay_is_decoupled_and_takes_a_mask(make):
    params = {"w": jnp.full((2, 3), 4, jnp.bfloat16), "b": jnp.full(3, 4, jnp.bfloat16)}
    tx = make(0.5, weight_decay=0.25, mask=lambda p: jax.tree.map(lambda x: x.ndim > 1, p))
    steps = jax.jit(tx.update)(params, tx.init(params), params)[0]
    np.testing.assert_array_equal(steps["w"].astype(float), -0.5 * (1 + 0.25 * 4))
    np.testing.assert_array_equal(steps["b"].astype(float), -0.5)


def test_keep_norms_holds_each_chosen_matrix_that_did_not_begin_at_zero():
    stack = jnp.asarray(normal(3, 4, 5)).at[0].set(0)
    params = {"stack": stack, "free": jnp.ones((5, 4)), "bias": jnp.ones(3)}
    tx = jb.soap(0.1, keep_norms={"stack": True, "free": False, "bias": True})
    moved, state, update = params, tx.init(params), jax.jit(tx.update)
    for _ in range(3):
        steps, state = update(jax.tree.map(jnp.ones_like, params), state, moved)
        moved = optax.apply_updates(moved, steps)
    before, after = (jnp.linalg.norm(tree["stack"], axis=(1, 2)) for tree in (params, moved))
    np.testing.assert_allclose(after[1:], before[1:], rtol=1e-5)
    assert after[0] > 0.4
    assert abs(moved["stack"] - stack)[1:].max() > 0.05
    assert moved["free"].max() < 0.95
    assert moved["bias"].max() < 0.95
    with pytest.raises(ValueError, match="needs the parameters"):
        tx.update(params, state)


@both
@pytest.mark.parametrize("shapes", [[(4, 3), (3,)], [(4, 3)], [(3,)]], ids=str)
def test_tree_map_params_takes_a_tree_like_the_parameters(make, shapes):
    params, labels = [jnp.ones(shape) for shape in shapes], list("ab")[: len(shapes)]
    tx = make(weight_decay=0.1, keep_norms=True, axes={"0": "auto"})
    state = optax.tree_map_params(
        tx, lambda _, label: label, tx.init(params), labels, transform_non_params=lambda _: None
    )
    assert jax.tree.leaves(state) == labels * (2 if make is jb.soap else 1)


@both
def test_one_huge_gradient_entry_leaves_the_other_entries_training(make):
    target, tx = jnp.asarray(normal(24, 16), jnp.float32), make(0.03)

    def relative_error(spike, spike_step):
        def step(carry, number):
            w, state = carry
            grad = (w - target).at[3, 5].add(jnp.where(number == spike_step, spike, 0))
            updates, state = tx.update(grad, state)
            return (w + updates, state), None

        start = jnp.zeros_like(target)
        w = jax.lax.scan(step, (start, tx.init(start)), jnp.arange(300))[0][0]
        return jnp.linalg.norm((w - target).at[3, 5].set(0)) / jnp.linalg.norm(target)

    errors = jax.vmap(relative_error)(
        jnp.array([1e20, 1e8, -1e36, 1e20]), jnp.array([20, 20, 7, 0])
    )
    assert (errors < 0.05).all(), errors
