"""Choices that depend on the kind of device."""

import jax

# On a CPU, LAPACK is faster than plain loops for a matrix with a longer side or more entries.
_MAX_LOOP_SIDE, _MAX_LOOP_ENTRIES = 24, 4096


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def prefers_loops(matrix: jax.Array) -> bool:
    """Whether to factorize by plain loops, which XLA can compile into the surrounding loop."""
    side = min(matrix.shape)
    return on_cpu() and side <= _MAX_LOOP_SIDE and matrix.size + side**2 < _MAX_LOOP_ENTRIES
