"""Eigenvalues and singular values, in no order: by rotations if the matrix is small, or LAPACK."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.platform import prefers_loops
from jaxopt_book.core.trees import matmul, positive_or, row

# Five to ten are usual.
_MOST_SWEEPS = 30


def eigenpairs(matrix: jax.Array, by_library: bool = False) -> tuple[jax.Array, jax.Array]:
    """Of a symmetric matrix: its eigenvalues, and its eigenvectors as rows."""
    if by_library or not prefers_loops(matrix):
        values, vectors = jnp.linalg.eigh(matrix)
        return values, vectors.T
    # Shifted to have no negative eigenvalue, its singular vectors are its eigenvectors.
    bound = positive_or(jnp.abs(matrix).sum(1).max(), 1)
    vectors = _orthogonalized(matrix / bound + jnp.eye(len(matrix), dtype=matrix.dtype))[1]
    return jax.lax.map(lambda v: matmul(v, matmul(matrix, v)), vectors), vectors


def singular_pairs(matrix: jax.Array, by_library: bool = False) -> tuple[jax.Array, jax.Array]:
    """Of a tall matrix with entries near 1: its singular values, and right vectors as rows."""
    if by_library or not prefers_loops(matrix):
        _, values, vectors = jnp.linalg.svd(matrix, full_matrices=False)
        return values, vectors
    columns, vectors = _orthogonalized(matrix.T)
    return jnp.linalg.norm(columns, axis=1), vectors


def _orthogonalized(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Q rows and Q, for the rotation Q that makes the rows orthogonal (Hestenes 1958)."""
    count, length = rows.shape
    blur = float(jnp.finfo(rows.dtype).eps) * length**0.5

    def rotate(carry: tuple, pair: jax.Array) -> tuple[tuple, None]:
        both, has_turned = carry
        p, q = two = jnp.stack([row(both, pair[0]), row(both, pair[1])])
        (pp, pq), (_, qq) = (matmul(two[:, :length], one[:length]) for one in (p, q))
        is_skew = abs(pq) > blur * jnp.sqrt(pp) * jnp.sqrt(qq)
        cotangent = jnp.where(is_skew, (qq - pp) / (2 * pq), jnp.inf)  # Of twice the angle.
        tangent = jnp.where(cotangent < 0, -1, 1) / (abs(cotangent) + jnp.sqrt(1 + cotangent**2))
        cosine = 1 / jnp.sqrt(1 + tangent**2)
        both = jax.lax.dynamic_update_index_in_dim(both, cosine * (p - tangent * q), pair[0], 0)
        both = jax.lax.dynamic_update_index_in_dim(both, cosine * (q + tangent * p), pair[1], 0)
        return (both, has_turned | (tangent != 0)), None

    def sweep(carry: tuple) -> tuple:
        pairs = jnp.asarray(np.transpose(np.triu_indices(count, 1)), jnp.uint32)
        return *jax.lax.scan(rotate, (carry[0], jnp.bool_(False)), pairs)[0], carry[2] + 1

    both = jnp.hstack([rows, jnp.eye(count, dtype=rows.dtype)])
    if count > 1:
        start = both, jnp.bool_(True), jnp.int32(0)
        both = jax.lax.while_loop(lambda c: c[1] & (c[2] < _MOST_SWEEPS), sweep, start)[0]
    return both[:, :length], both[:, length:]
