"""Figures for comparing optimizers. Needs matplotlib, which the `harness` extra installs."""

from jaxopt_book.plots.charts import curves, spectrum
from jaxopt_book.plots.contours import animation, paths
from jaxopt_book.plots.fits import fit
from jaxopt_book.plots.style import legend, styles

__all__ = ["animation", "curves", "fit", "legend", "paths", "spectrum", "styles"]
