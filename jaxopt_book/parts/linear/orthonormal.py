"""The Q of a QR factorization, from matrix products.

LAPACK's own waits for its threads, for seconds on a busy CPU, and a GPU's takes the matrices of a
batch one by one. `python -m benchmarks.kronecker` compares the two.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.trees import matmul
from jaxopt_book.parts.linear.cholesky import inverse_factor, inverse_factor_by_loop

_PANEL_ROWS = 32


def orthonormal_rows(matrix: jax.Array) -> jax.Array:
    """Gram-Schmidt on the rows of a square matrix, whose condition number is below 0.1 / eps."""
    size = len(matrix)
    panels = -(-size // _PANEL_ROWS)
    height = -(-size // panels)
    padding = panels * height - size
    in_padding = (jnp.arange(size + padding) >= size).astype(matrix.dtype)
    matrix = jnp.pad(matrix, (0, padding)) + jnp.diag(in_padding)

    def add_panel(number: jax.Array, finished: jax.Array) -> jax.Array:
        def remainder(panel: jax.Array) -> jax.Array:
            return panel - matmul(matmul(panel, finished.T), finished)

        # Three rounds make the panel orthonormal. The first two also amplify what rounding left
        # of the finished rows, so those are taken out before the first and again before the last.
        def purify(round_: jax.Array, panel: jax.Array) -> jax.Array:
            if panels > 1:
                panel = jax.lax.cond(round_ == 1, lambda same: same, remainder, panel)
            return _nearly_orthonormal(panel)

        panel = jax.lax.dynamic_slice_in_dim(matrix, number * height, height)
        panel = jax.lax.fori_loop(0, 3, purify, panel)
        return jax.lax.dynamic_update_slice_in_dim(finished, panel, number * height, 0)

    return jax.lax.fori_loop(0, panels, add_panel, jnp.zeros_like(matrix))[:size, :size]


def _nearly_orthonormal(panel: jax.Array) -> jax.Array:
    """Shifted Cholesky QR, which divides the condition number by a hundred or more."""
    shift = 4 * _PANEL_ROWS * float(jnp.finfo(panel.dtype).eps)
    # The diagonal stays, so rows that are orthogonal already get a length of exactly 1.
    on_diagonal = np.eye(len(panel), dtype=bool)
    gram = matmul(panel, panel.T) * np.where(on_diagonal, 1, 1 - shift).astype(panel.dtype)
    inverse = jax.lax.platform_dependent(gram, cpu=inverse_factor_by_loop, default=inverse_factor)
    return matmul(inverse, panel)
