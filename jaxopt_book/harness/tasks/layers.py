"""Convolution and pooling that are fast on CPU and use the stock kernels elsewhere.

XLA's CPU gradients of convolution and window pooling are slow, and several times slower again
inside a loop. Gathering patches for one matrix product avoids both, and stays differentiable to
any order in either mode.
"""

import functools
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

# Chunks of this size stay in cache, and spare each call the page faults of a large workspace.
_CHUNK_FLOATS = 1_200_000
_KEEP_WINNERS = jax.checkpoint_policies.save_only_these_names("winner")


class Conv(nn.Module):
    """`nn.Conv` with stride 1 on (batch, height, width, channels), with the same parameters.

    Attributes:
        features: Number of output channels.
        kernel_size: Height and width of the kernel.
        padding: "SAME" or "VALID".
        use_bias: Whether to add a bias.
        pool: Also take 2x2 maxima. This is faster than `max_pool` afterwards.
    """

    features: int
    kernel_size: tuple[int, int] = (3, 3)
    padding: Literal["SAME", "VALID"] = "SAME"
    use_bias: bool = True
    pool: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim != 4:
            raise ValueError(f"Conv takes (batch, height, width, channels), got shape {x.shape}.")
        if self.padding not in ("SAME", "VALID"):
            raise ValueError(f'padding must be "SAME" or "VALID", got {self.padding!r}.')
        (height, width), window = x.shape[1:3], self.kernel_size
        lost = (0, 0) if self.padding == "SAME" else (window[0] - 1, window[1] - 1)
        if min(height - lost[0], width - lost[1]) < (2 if self.pool else 1):
            raise ValueError(f"A {height}x{width} input is too small for this convolution.")
        shape = (*self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, jnp.float32)
        dtype = jnp.result_type(x, kernel)
        y = jax.lax.platform_dependent(
            x.astype(dtype),
            kernel.astype(dtype),
            cpu=functools.partial(_patch_conv, padding=self.padding, pool=self.pool),
            default=functools.partial(_stock_conv, padding=self.padding, pool=self.pool),
        )
        if self.use_bias:  # After pooling there are a quarter as many entries to add it to.
            bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
            y += bias[None, None, None]
        return y


def max_pool(x: jax.Array) -> jax.Array:
    """`nn.max_pool` with 2x2 windows and stride 2, on (batch, height, width, channels)."""
    return jax.lax.platform_dependent(x, cpu=_reshape_pool, default=_stock_pool)


def _stock_pool(x: jax.Array) -> jax.Array:
    return nn.max_pool(x, (2, 2), (2, 2))


def _stock_conv(x: jax.Array, kernel: jax.Array, padding: str, pool: bool) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, dimension_numbers=layout)
    return _stock_pool(y) if pool else y


def _patch_conv(x: jax.Array, kernel: jax.Array, padding: str, pool: bool) -> jax.Array:
    if padding == "SAME":
        x = jnp.pad(x, [(0, 0), *[((k - 1) // 2, k // 2) for k in kernel.shape[:2]], (0, 0)])
    batch, height, width, channels = x.shape
    tall, wide, _, features = kernel.shape
    side = 2 if pool else 1
    rows, columns = (height - tall + 1) // side, (width - wide + 1) // side

    def pixels(down: int, across: int, stride: int = 1) -> np.ndarray:
        return stride * np.add.outer(np.arange(down) * width, np.arange(across)).ravel()

    # Each corner of the pooling windows is one block of outputs, and none is made to be dropped.
    corners = np.add.outer(pixels(side, side), pixels(rows, columns, side))
    starts = channels * np.add.outer(corners, pixels(tall, 1)).reshape(-1, 1)
    runs = jax.lax.GatherDimensionNumbers((0, 2), (), (1,))

    def product(images: jax.Array, kernel: jax.Array) -> jax.Array:
        patches = jax.lax.gather(
            images, starts, runs, (len(images), wide * channels), mode="promise_in_bounds"
        )
        return patches.reshape(-1, tall * wide * channels) @ kernel.reshape(-1, features)

    @functools.partial(jax.checkpoint, policy=_KEEP_WINNERS, prevent_cse=False)
    def convolve(images: jax.Array) -> jax.Array:
        y = product(images, kernel)
        if pool:
            y = _window_max(y.reshape(len(images), 4, -1))
        return y.reshape(len(images), rows, columns, features)

    floats_per_image = len(starts) * wide * channels + corners.size * features
    return _in_chunks(convolve, x.reshape(batch, -1), _CHUNK_FLOATS // floats_per_image)


def _in_chunks(function: Callable, x: jax.Array, most: int) -> jax.Array:
    """Apply a function of a batch to equal chunks of at most `most` examples."""
    count = -(-len(x) // max(most, 1))
    if count <= 1 or jax.device_count() > 1:  # A loop over a sharded batch would gather it.
        return function(x)
    count = next((n for n in range(count, 2 * count) if len(x) % n == 0), count)
    padded = jnp.pad(x, [(0, -len(x) % count), (0, 0)])
    y = jax.lax.map(function, padded.reshape(count, -1, *x.shape[1:]))
    return y.reshape(-1, *y.shape[2:])[: len(x)]


def _reshape_pool(x: jax.Array) -> jax.Array:
    batch, rows, columns, channels = x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]
    windows = x[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, channels)
    corners = windows.transpose(0, 2, 4, 1, 3, 5).reshape(batch, 4, -1)
    return _window_max(corners).reshape(batch, rows, columns, channels)


@jax.custom_jvp
def _window_max(corners: jax.Array) -> jax.Array:
    """The maximum over the middle axis of (batch, 4, windows)."""
    return functools.reduce(jnp.maximum, jnp.unstack(corners, axis=1))


@_window_max.defjvp
def _window_max_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # The first maximum takes the whole derivative, as in the stock kernel.
    (corners,), (tangent,) = primals, tangents
    a, b, c, d = jnp.unstack(corners, axis=1)
    top, bottom = jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3)
    winner = jnp.where(jnp.maximum(a, b) >= jnp.maximum(c, d), top, bottom)
    # In the values' own dtype, or the selection below is not vectorized.
    winner = checkpoint_name(winner.astype(corners.dtype), "winner")
    chosen = winner[:, None] == np.arange(4, dtype=corners.dtype).reshape(1, 4, 1)
    return _window_max(corners), jnp.where(chosen, tangent, 0).sum(1)
