"""A small language model over bytes, made of Flax's stock layers."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Transformer(nn.Module):
    """From bytes, shaped (batch, length), to logits for the byte that follows each.

    Positions are learned, and each block normalizes its input before causal attention and
    before an MLP four times as wide.
    """

    width: int = 128
    layers: int = 2
    heads: int = 4

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        length = tokens.shape[1]
        x = nn.Embed(256, self.width, name="bytes")(tokens)
        x += nn.Embed(length, self.width, name="positions")(jnp.arange(length)[None])
        mask = nn.make_causal_mask(tokens[:1])
        for _ in range(self.layers):
            x += nn.MultiHeadDotProductAttention(self.heads)(nn.LayerNorm()(x), mask=mask)
            hidden = nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x)))
            x += nn.Dense(self.width)(hidden)
        return nn.Dense(256, name="logits")(nn.LayerNorm()(x))
