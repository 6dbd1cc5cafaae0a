"""How leaves are read as matrices, and the QR factorization of the refresh."""

import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxopt_book as jb
from jaxopt_book.parts.linear.orthonormal import orthonormal_rows


def shaped(tree):
    return jax.tree.map(
        lambda shape: jax.ShapeDtypeStruct(shape, jnp.float32),
        tree,
        is_leaf=lambda x: type(x) is tuple,
    )


def treatment(params, **settings):
    """By leaf, the summary's columns for its matrices and for their rotated sides."""
    rows = jb.matrix_summary(params, **settings).splitlines()[1:-1]
    return {name: tuple(rest) for name, _, *rest in (re.split(r"  +", row) for row in rows)}


def matrices(params, **settings):
    found = treatment(params, **settings).items()
    return {name: matrix for name, (matrix, _) in found if matrix != "none"}


SHAPES = {
    (768, 3072): ("3072 x 768", "4 blocks of 768, and 768"),
    (768, 12, 64): ("768 x 768", "768, and 768"),
    (12, 64, 768): ("768 x 768", "768, and 768"),
    (12, 768, 3072): ("12 of 3072 x 768", "4 blocks of 768, and 768"),
    (12, 3072, 768): ("12 of 3072 x 768", "4 blocks of 768, and 768"),
    (12, 768, 12, 64): ("12 of 768 x 768", "768, and 768"),
    (768, 2, 64): ("768 x 128", "3 blocks of 256, and 128"),
    (50257, 768): ("50257 x 768", "only 768"),
    (8192, 8192): ("8192 x 8192", "8 blocks of 1024, and 8 blocks of 1024"),
    (8, 8192): ("8192 x 8", "only 8"),
    (12, 8, 8): ("12 of 8 x 8", "8, and 8"),
    (8, 8): ("8 x 8", "8, and 8"),
    (3, 3, 32, 64): ("288 x 64", "2 blocks of 144, and 64"),
    (64, 32, 3, 3): ("288 x 64", "2 blocks of 144, and 64"),
    (5, 3, 3, 8, 16): ("5 of 72 x 16", "72, and 16"),
    (64, 1, 1): ("none", "Adam"),
}


def test_shapes_alone():
    params = shaped({str(n): shape for n, shape in enumerate(SHAPES)})
    assert treatment(params) == {str(n): found for n, found in enumerate(SHAPES.values())}


class Block(nn.Module):
    use_bias: bool

    @nn.compact
    def __call__(self, x, _):
        attention = nn.MultiHeadDotProductAttention(4, use_bias=self.use_bias, name="attention")
        x += attention(nn.RMSNorm()(x))
        hidden = nn.Dense(32, self.use_bias, name="up")(x)
        return nn.Dense(8, self.use_bias, name="down")(hidden), None


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize("layers", [None, 1, 2, 4, 8, 40])
def test_linen_blocks_alone_and_scanned_however_their_sizes_coincide(layers, use_bias):
    scanned = nn.scan(
        Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=layers
    )
    block = (scanned if layers else Block)(use_bias)
    params = jax.eval_shape(block.init, jax.random.key(0), jnp.ones((1, 3, 8)), None)["params"]
    count = f"{layers} of " if layers and layers > 1 else ""
    parts = ("query", "key", "value", "out")
    expected = {f"block/attention/{part}/kernel": count + "8 x 8" for part in parts}
    expected |= {f"block/{part}/kernel": count + "32 x 8" for part in ("up", "down")}
    others = shaped({"embedding": (50, 8)})
    assert matrices({"block": params, **others}) == expected | {"embedding": "50 x 8"}


@pytest.mark.parametrize(
    ("window", "use_bias", "expected"),
    [
        ((3,), True, "24 x 16"),
        ((3, 3), False, "72 x 16"),
        ((1, 1), False, "16 x 8"),
        ((1, 7), True, "56 x 16"),
        ((3, 3, 3), True, "216 x 16"),
    ],
)
def test_linen_convolutions(window, use_bias, expected):
    model = nn.Sequential([nn.Conv(n, window, use_bias=use_bias) for n in (16, 16)])
    params = jax.eval_shape(model.init, jax.random.key(0), jnp.ones((1, *[7] * len(window), 8)))
    assert matrices(params)["params/layers_0/kernel"] == expected


def test_equinox_models_alone_and_stacked():
    def model(key):
        layers = {
            "attention": eqx.nn.MultiheadAttention(2, 8, key=key).query_proj,
            "convolutions": [eqx.nn.Conv2d(16, 16, 3, use_bias=False, key=key)] * 2,
            "dense": eqx.nn.Linear(8, 32, key=key),
            "line": eqx.nn.Conv1d(8, 16, 5, key=key),
            "norm": eqx.nn.RMSNorm(8, use_bias=False),
        }
        return eqx.filter(layers, eqx.is_inexact_array)

    expected = {"attention/weight": "8 x 8", "dense/weight": "32 x 8", "line/weight": "40 x 16"}
    expected |= {f"convolutions/{n}/weight": "144 x 16" for n in range(2)}
    key = jax.random.key(0)
    assert matrices(jax.eval_shape(model, key)) == expected
    stacked = jax.eval_shape(jax.vmap(model), jax.random.split(key, 4))
    assert matrices(stacked) == {name: f"4 of {matrix}" for name, matrix in expected.items()}


def test_nnx_models_alone_and_stacked():

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.attention = nnx.MultiHeadAttention(2, 8, rngs=rngs)
            self.conv = nnx.Conv(8, 16, (3,), rngs=rngs)
            self.embed = nnx.Embed(50, 8, rngs=rngs)
            self.norm = nnx.LayerNorm(8, rngs=rngs)

    def params(key):
        return nnx.state(Model(nnx.Rngs(key)), nnx.Param)

    key, expected = jax.random.key(0), [*["8 x 8"] * 4, "24 x 16", "50 x 8"]
    assert list(matrices(jax.eval_shape(params, key)).values()) == expected
    stacked = jax.eval_shape(jax.vmap(params), jax.random.split(key, 2))
    assert list(matrices(stacked).values()) == [f"2 of {matrix}" for matrix in expected]


def test_plain_trees_with_names_of_their_own():
    assert matrices(shaped({"w": (4, 8, 32), "b": (4, 32)})) == {"w": "4 of 32 x 8"}
    assert matrices(shaped({"a": (8, 4), "b": (8, 4)})) == {"a": "8 x 4", "b": "8 x 4"}
    assert set(matrices(shaped(dict.fromkeys("qkv", (64, 4, 16)))).values()) == {"64 x 64"}


PARAMS = shaped({"first": {"kernel": (2, 4, 8), "bias": (8,)}, "second": (6, 5)})
USUAL = {"first/kernel": "8 x 8", "second": "6 x 5"}


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"first/kernel": jb.MatrixAxes(-2, -1)}, USUAL | {"first/kernel": "2 of 8 x 4"}),
        ({"first": jb.MatrixAxes((0, 2), 1)}, USUAL | {"first/kernel": "16 x 4"}),
        ({"first": {"kernel": "auto"}, "second": None}, {"first/kernel": "8 x 8"}),
        (optax.contrib.MuonDimensionNumbers(), USUAL | {"first/kernel": "8 of 4 x 2"}),
        (lambda params: jax.tree.map(lambda _: None, params), {}),
    ],
)
def test_axes_override_by_leaf_or_module(axes, expected):
    assert matrices(PARAMS, axes=axes) == expected


def test_axes_may_name_leaves_that_a_mask_hides():
    tx = optax.masked(jb.soap(axes={"first/kernel": None}), {"first": False, "second": True})
    assert list(jax.eval_shape(tx.init, PARAMS).inner_state[0].factors) == ["6x5_float32"]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"frist": None}, "axes names frist, which is not among"),
        ({"second": jb.MatrixAxes(0, 2)}, r"does not fit second, of shape \(6, 5\)"),
        ({"second": jb.MatrixAxes(0, 0)}, "does not fit second.*repeated"),
        ({"second": (0, 1)}, "Give jb.MatrixAxes"),
    ],
)
def test_bad_axes_are_refused_by_name(axes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(jb.kl_shampoo(axes=axes).init, PARAMS)


@pytest.mark.parametrize("size", [2, 32, 100])
def test_orthonormal_rows_matches_qr_and_survives_a_low_rank(size):
    rng = np.random.default_rng(0)
    turn, basis = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    spectra = [np.linspace(1, 0.1, size), np.geomspace(1, 1e-8, size)]
    spectra += [np.arange(size) < rank for rank in (1, 40)]
    # As the refresh shifts them.
    inputs = np.array([(turn * (s / s.sum() + 6e-6)) @ turn.T @ basis for s in spectra], "f")
    found = np.array(jax.jit(jax.vmap(orthonormal_rows))(inputs), float)
    np.testing.assert_allclose(found @ found.mT, [np.eye(size)] * 4, atol=1e-5)
    np.testing.assert_allclose(np.triu(inputs @ found.mT, 1), 0, atol=1e-5)
    reference = np.linalg.qr(inputs[0].T.astype(float))[0]
    np.testing.assert_allclose(abs(found[0] @ reference), np.eye(size), atol=1e-4)
