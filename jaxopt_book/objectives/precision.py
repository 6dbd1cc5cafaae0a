"""Refuse 64-bit data that JAX, in its default of 32 bits, would turn into other data.

Each feature is checked by itself. Rounding may move its values by at most a hundredth of their
range. If their offset exceeds that range, as in time stamps, it may also move them by at most an
eighth of the mean distance between successive values.
"""

from typing import Any

import jax
import numpy as np

_MAX_ERROR_OVER_RANGE = 0.01
# This shifts the fastest oscillation that the samples can show by a sixteenth of its period.
_MAX_ERROR_OVER_SPACING = 1 / 8
# Values that differ only by this fraction of their magnitude are one value, rounded in float64.
_FLOAT64_ROUNDOFF = 1e-13


def is_x64_enabled() -> bool:
    return jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def check_32_bit_precision(name: str, tree: Any) -> None:
    """Check each NumPy array and Python number in the tree that is called `name`."""
    if is_x64_enabled():
        return
    for path, leaf in jax.tree.leaves_with_path(tree):
        is_host_data = isinstance(leaf, np.ndarray | np.generic) or type(leaf) in (int, float)
        if is_host_data and (loss := _describe_precision_loss(np.asarray(leaf))):
            raise ValueError(
                f"{name}{jax.tree_util.keystr(path)} cannot be held in {loss}. Subtract an offset "
                "or change its unit first, or call jax.config.update('jax_enable_x64', True)."
            )


def _describe_precision_loss(array: np.ndarray) -> str | None:
    if array.dtype.kind not in "iuf" or array.dtype.itemsize < 8 or not array.size:
        return None
    if array.dtype.kind != "f":
        low, high, limits = array.min(), array.max(), np.iinfo(f"{array.dtype.kind}4")
        if low < limits.min or high > limits.max:
            return f"{limits.dtype}: its values run from {low} to {high}"
    # Examples lie along the longest axis.
    rows = np.moveaxis(np.atleast_1d(array), int(np.argmax(array.shape or 1)), 0)
    low, high = (f.reduce(rows, keepdims=True).astype(float) for f in (np.fmin, np.fmax))
    magnitude = np.nan_to_num(np.maximum(-low, high), posinf=0)
    info, largest = np.finfo(np.float32), magnitude.max()
    if largest > float(info.max) or (array.ndim and 0 < largest < float(info.tiny)):
        return f"float32: its largest magnitude is {largest:.3g}"
    spread = np.subtract(high, low, where=magnitude > 0, out=np.zeros_like(magnitude))
    has_offset = (magnitude > 2 * spread) & (spread > _FLOAT64_ROUNDOFF * magnitude)
    if not has_offset.any():
        return None
    values = rows[:, has_offset[0]].astype(float)
    error = np.nanmax(abs(values.astype(np.float32) - values), 0)
    distances = np.nan_to_num(abs(np.diff(values, axis=0)))
    spacing = distances.sum(0) / np.maximum(np.count_nonzero(distances, 0), 1)
    allowed = np.minimum(
        _MAX_ERROR_OVER_RANGE * spread[has_offset],
        _MAX_ERROR_OVER_SPACING * np.where(spacing > 0, spacing, np.inf),
    )
    if not (error > allowed).any():
        return None
    feature = np.argmax(error > allowed)
    return (
        f"float32: values near {magnitude[has_offset][feature]:.3g} are {spacing[feature]:.3g} "
        f"apart, and rounding moves them by up to {error[feature]:.3g}"
    )
