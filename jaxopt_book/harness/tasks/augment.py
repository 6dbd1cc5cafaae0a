"""Random flips and crops."""

import jax
import jax.numpy as jnp


def flip_and_crop(images: jax.Array, key: jax.Array) -> jax.Array:
    """Mirror half of the images, and shift each by up to a sixteenth of its side."""
    _, height, width, _ = images.shape

    def shifted(length: int, key: jax.Array) -> jax.Array:
        most = max(1, length // 16)
        return jnp.clip(
            jnp.arange(length) + jax.random.randint(key, (), -most, most + 1), 0, length - 1
        )

    def one(image: jax.Array, key: jax.Array) -> jax.Array:
        down, across, flip = jax.random.split(key, 3)
        columns = shifted(width, across)
        columns = jnp.where(jax.random.bernoulli(flip), columns[::-1], columns)
        return image[shifted(height, down)[:, None], columns[None]]

    return jax.vmap(one)(images, jax.random.split(key, len(images)))
