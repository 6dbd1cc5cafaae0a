import chex
import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.stock_cnn import StockCNN
from jaxopt_book.harness import Conv, SmallCNN, max_pool
from jaxopt_book.harness.tasks import layers


def normal(*shape):
    return jnp.asarray(np.random.default_rng(0).normal(size=shape))


def derivatives(function, point):
    """The value, a forward derivative, the gradient and a Hessian product."""
    direction = jax.tree.map(lambda leaf: normal(*leaf.shape).astype(leaf.dtype), point)
    gradient = jax.grad(lambda point: jnp.sin(function(point)).sum())
    return jax.jit(lambda *at: (jax.jvp(function, *at), jax.jvp(gradient, *at)))(
        (point,), (direction,)
    )


def stock_pool(x):
    return nn.max_pool(x, (2, 2), (2, 2))


def assert_same_function(ours, stock, x):
    params = jax.tree.map(lambda leaf: leaf.astype(float) + 0.01, ours.init(jax.random.key(0), x))
    chex.assert_trees_all_close(
        derivatives(lambda point: ours.apply(*point), (params, x)),
        derivatives(lambda point: stock(*point), (params, x)),
        rtol=1e-6,
        atol=1e-9,
    )


def test_small_cnn_is_the_stock_network(x64):
    assert_same_function(SmallCNN(), StockCNN().apply, normal(3, 32, 32, 3))


@pytest.mark.parametrize(
    ("kernel", "padding", "pool"),
    [((3, 3), "SAME", True), ((2, 5), "SAME", False), ((1, 3), "VALID", True)],
)
def test_conv_in_uneven_chunks_is_the_stock_layer(kernel, padding, pool, x64, monkeypatch):
    monkeypatch.setattr(layers, "_CHUNK_FLOATS", 5000)

    def stock(params, x):
        y = nn.Conv(4, kernel, padding=padding).apply(params, x)
        return stock_pool(y) if pool else y

    assert_same_function(Conv(4, kernel, padding, pool=pool), stock, normal(13, 7, 10, 2))


def test_max_pool_breaks_ties_as_the_stock_layer_does():
    x = jnp.round(normal(2, 5, 6, 3))
    chex.assert_trees_all_close(derivatives(max_pool, x), derivatives(stock_pool, x), atol=1e-6)


@pytest.mark.parametrize(("platform", "stock"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_accelerators_get_the_stock_kernels(platform, stock):
    x, layer = normal(2, 8, 8, 1), Conv(2, pool=True)
    gradient = jax.jit(jax.grad(lambda params: layer.apply(params, x).sum()))
    exported = jax.export.export(gradient, platforms=[platform])(layer.init(jax.random.key(0), x))
    assert ("stablehlo.convolution" in exported.mlir_module()) == stock


def test_too_small_an_image_is_named():
    with pytest.raises(ValueError, match="too small"):
        SmallCNN().init(jax.random.key(0), normal(1, 3, 3, 1))
