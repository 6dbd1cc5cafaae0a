"""The convolutional networks of the image task."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxopt_book.harness.tasks.layers import Conv


class SmallCNN(nn.Module):
    """Three 3x3 convolutions of 32, 64 and 64 channels, the first two pooled; dense 64; logits.

    The convolutions are unpadded, except on images too small to survive that (under 18 pixels).
    """

    classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        padded = min(x.shape[1:3]) < 18
        for features, pool in [(32, True), (64, True), (64, False)]:
            x = nn.relu(Conv(features, padding="SAME" if padded else "VALID", pool=pool)(x))
        x = nn.relu(nn.Dense(64)(x.reshape(len(x), -1)))
        return nn.Dense(self.classes)(x)


class TinyCNN(nn.Module):
    """Two pooled convolutions of 6 and 12 channels: few enough parameters for dense methods."""

    classes: int = 10

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for features in (6, 12):
            x = nn.relu(Conv(features, pool=True)(x))
        # Averaging over quadrants keeps the size the same for any image.
        halves = jnp.array_split(x, min(2, x.shape[1]), 1)
        quadrants = [
            q.mean((1, 2)) for half in halves for q in jnp.array_split(half, min(2, x.shape[2]), 2)
        ]
        return nn.Dense(self.classes)(jnp.concatenate(quadrants, -1))


class StrongCNN(nn.Module):
    """Three stages of two convolutions with batch norm, the second residual; dropout; logits."""

    classes: int = 10
    widths: tuple[int, ...] = (32, 64, 160)
    dropout: float = 0.1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def block(x: jax.Array, features: int, pool: bool) -> jax.Array:
            x = Conv(features, use_bias=False, pool=pool)(x)
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))

        for features in self.widths:
            x = block(x, features, pool=True)
            x += block(x, features, pool=False)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.mean((1, 2)))
        return nn.Dense(self.classes)(x)
