"""A fitted curve with its band, above its residuals."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxopt_book.drivers.fit import Fit
from jaxopt_book.parts.derivatives.jacobian import jacobian
from jaxopt_book.plots.style import COLOURS

_POINTS = 300
# Standard errors on either side that hold 95% of a normal distribution.
_BAND = 1.96


def fit(
    fit: Fit,
    model: Callable[[Any, Any], jax.Array],
    x: ArrayLike,
    y: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    axes: tuple[Axes, Axes] | None = None,
) -> tuple[Axes, Axes]:
    """The data and the fitted curve, with a 95% confidence band for the curve, and the residuals.

    Args:
        fit: From `curve_fit`. If any of its errors is infinite, there is no band.
        model: As for `curve_fit`.
        x: One predictor.
        y: The measurements.
        sigma: Their standard deviations, to draw as bars.
        axes: For the curve and for the residuals. The default is a new figure.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    if x.ndim != 1 or x.shape != y.shape or fit.converged.ndim:
        raise ValueError("plots.fit draws one fit, to vectors x and y of the same length.")
    if axes is None:
        from matplotlib import pyplot

        axes = tuple(pyplot.subplots(2, sharex=True, height_ratios=(3, 1), layout="constrained")[1])
    above, below = axes
    grid, (flat, unravel) = np.linspace(x.min(), x.max(), _POINTS), ravel_pytree(fit.params)
    curve, slopes = jax.device_get(jacobian(lambda p: model(unravel(p), grid) + 0 * grid, flat))
    dots: dict[str, Any] = {"fmt": "o", "ms": 3, "elinewidth": 0.8, "color": COLOURS[0]}
    above.errorbar(x, y, sigma, label="data", **dots)
    above.plot(grid, curve, color=COLOURS[5], label="fit", zorder=3)
    below.errorbar(x, y - np.asarray(model(fit.params, x)), sigma, **dots)
    below.axhline(0, color=COLOURS[5])
    if np.isfinite(covariance := np.asarray(fit.covariance, float)).all():
        half = _BAND * np.sqrt(abs(np.sum(slopes @ covariance * slopes, 1)))
        shade: dict[str, Any] = {"color": COLOURS[5], "alpha": 0.25, "lw": 0}
        above.fill_between(grid, curve - half, curve + half, label="95% band of the curve", **shade)
        below.fill_between(grid, -half, half, **shade)
    above.set(ylabel="y")
    above.legend(edgecolor="none")
    below.set(xlabel="x", ylabel="residual")
    return above, below
