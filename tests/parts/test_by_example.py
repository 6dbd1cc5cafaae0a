import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxopt_book as jb
from jaxopt_book.parts.derivatives.by_example import blocks_of

RNG = np.random.default_rng(0)
# As many points as parameters in one test, so that no axis can be told by its length.
X, POINTS = RNG.normal(size=6), RNG.normal(size=(40, 6))

POINTWISE = {
    "scalars": lambda x, p: x[0] * jnp.exp(x[1] * p[:, 0]) / (2 + jnp.cos(x[2] + p[:, 1])),
    "sum of peaks": lambda x, p: jnp.sum(x[:3] * jnp.exp(-((p[:, :1] - x[3:]) ** 2)), 1),
    "points last": lambda x, p: jnp.sin(x[:, None] * p.T).sum(0),
    "network": lambda x, p: jnp.tanh(p[:, :2] @ x[:4].reshape(2, 2)) @ x[4:],
    "einsum": lambda x, p: jnp.einsum("ij,ij->i", jnp.sin(x * p), jax.nn.relu(p + x)),
    "two outputs": lambda x, p: jnp.concatenate([p @ x[:, None], jnp.sin(p * x)[:, 2:3]], 1),
    "derivative": lambda x, p: jax.vmap(jax.grad(lambda t: jnp.tanh(x * t).sum()))(p[:, 0]),
    "shared mean": lambda x, p: (y := jnp.sin(p @ x)) - (y**2).mean(),
    "transposed": lambda x, p: jnp.where(p > 0, jnp.sin(p * x), x).T.reshape(2, 3, -1).sum((0, 1)),
}
COUPLED = {
    "differences": lambda x, p: jnp.diff(jnp.sin(p @ x)),
    "running sum": lambda x, p: jnp.cumsum(jnp.sin(p @ x)),
    "reversed": lambda x, p: (y := jnp.sin(p @ x)) * y[::-1],
    "flattened": lambda x, p: jnp.sin(p * x).T.ravel(),
    "loop": lambda x, p: jax.lax.scan(lambda c, q: (jnp.sin(c + q @ x),) * 2, 0.0, p)[1],
    "parameters": lambda x, p: x * p[0],
}
# Only the first block of each is made point by point.
MIXED = {
    "with a penalty": lambda x, p: jnp.concatenate([jnp.sin(p @ x), x]),
    "with one more number": lambda x, p: jnp.append(jnp.sin(p * x)[:, :2].ravel(), x @ x),
    "beside a loop": lambda x, p: (jnp.sin(p @ x), COUPLED["loop"](x, p), jnp.diff(x)),
}
MODELS = POINTWISE | COUPLED | MIXED


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("count", [6, 40])
def test_jacobian_is_that_of_jacfwd(name, count, x64):
    def fn(x):
        return MODELS[name](x, POINTS[:count])

    @jax.jit
    def both(x):
        first, *others = (block.examples for block in blocks_of(jax.linearize(fn, x)[1], x))
        assert (first is None) == (name in COUPLED)
        assert not any(others)
        return jb.parts.jacobian(fn, x)[1], jax.jacfwd(lambda x: ravel_pytree(fn(x))[0])(x)

    np.testing.assert_allclose(*both(X), atol=1e-12)


def test_outputs_that_ignore_the_parameters_have_zero_rows():
    with jax.default_matmul_precision("highest"):
        _, rows = jb.parts.jacobian(lambda x: (POINTS @ x, POINTS[:, 0]), jnp.asarray(X))
    np.testing.assert_allclose(rows, np.concatenate([POINTS, 0 * POINTS]), atol=1e-6)


@pytest.mark.parametrize("penalized", [0, 3])
def test_a_wide_network_takes_few_operations(penalized):
    def cost(derivative):
        def fn(w):
            return jnp.append(jnp.tanh(POINTS[:, :1] * w[:15]) @ w[15:], w[:penalized])

        with jax.default_device(jax.devices("cpu")[0]):  # Not every device counts.
            return jax.jit(lambda w: derivative(fn, w)).lower(jnp.ones(30)).cost_analysis()["flops"]

    assert cost(jb.parts.jacobian) < cost(lambda fn, w: jax.jacfwd(fn)(w)) / 3
