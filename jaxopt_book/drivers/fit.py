"""What `curve_fit` returns, and its table."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxopt_book.core.text import table
from jaxopt_book.core.tracing import has_tracers
from jaxopt_book.drivers.result import Result

# Beyond so many parameters, the table gives each only its strongest correlation.
_MOST_CORRELATIONS = 8


class Fit(NamedTuple):
    """The outcome of `curve_fit`. It prints as a table.

    Attributes:
        params: The best parameters.
        stderr: Their standard errors, in a tree like them. 0 for a fixed one, and infinite for
            one that the data do not determine.
        covariance: Their covariance matrix, in the order of `names`.
        converged: Whether the minimum was reached, and the data determine every parameter.
        correlation: Their correlation matrix, with 0 for one whose error is 0 or infinite.
        is_undetermined: For each of `names`, whether the data leave it undetermined.
        reduced_chi_square: The sum of squared residuals, in units of `sigma`, a degree of freedom.
        degrees_of_freedom: The points less the parameters that are not fixed.
        result: That of `minimize`.
    """

    params: optax.Params
    stderr: optax.Params
    covariance: jax.Array
    converged: jax.Array
    correlation: jax.Array
    is_undetermined: jax.Array
    reduced_chi_square: jax.Array
    degrees_of_freedom: jax.Array
    result: Result

    @property
    def names(self) -> list[str]:
        """A name for each number among the parameters."""
        names, lanes = [], self.converged.ndim
        for path, leaf in jax.tree.leaves_with_path(self.params):
            stem = jax.tree_util.keystr(path, simple=True, separator=".")
            stem = stem if stem[:1].isalpha() else f"params{jax.tree_util.keystr(path)}"
            parts = (".real", ".imag") if jnp.iscomplexobj(leaf) else ("",)
            for index in np.ndindex(leaf.shape[lanes:]):
                names += [f"{stem}{list(index) or ''}{part}" for part in parts]
        return names

    @property
    def message(self) -> Any:
        """What happened and what to do about it or, after vmap, an array of such texts."""
        messages, names = np.array(self.result.message, object), np.array(self.names)
        is_undetermined = np.asarray(self.is_undetermined)
        has_ended = np.isin(self.result.reason, ["CONVERGED", "STALLED"])
        for lane in map(tuple, np.argwhere(is_undetermined.any(-1) & has_ended)):
            messages[lane] = (
                f"The data do not determine {', '.join(names[is_undetermined[lane]])} at the point "
                "that the fit reached. Start nearer the answer, fix a parameter with equal bounds, "
                "or simplify the model."
            )
        return messages if messages.ndim else messages.item()

    def __repr__(self) -> str:
        if has_tracers(self) or not isinstance(self.converged, jax.Array):
            return f"Fit{tuple(self)}"
        if self.converged.ndim:
            count = f"{int(self.converged.sum()):,} of {self.converged.size:,}"
            return f"Fit({count} converged, params={self.params})"
        freedom = int(self.degrees_of_freedom)
        return (
            f"{table(self._rows())}\nReduced chi-square {float(self.reduced_chi_square):.4g}, with "
            f"{freedom:,} degree{'s' * (freedom != 1)} of freedom.\n{self.message}"
        )

    def _rows(self) -> list[list[str]]:
        names, correlation = self.names, np.asarray(self.correlation)
        is_few = len(names) <= _MOST_CORRELATIONS
        rows = [["", "value", "error", "", *(names if is_few else ["strongest correlation"])]]
        errors = _numbers(self.stderr)
        for n, (value, note) in enumerate(zip(_numbers(self.params), self._notes())):
            others = np.where(np.arange(len(names)) == n, 0, correlation[n])
            other = int(np.argmax(abs(others)))
            cells = [f"{c:5.2f}" if c else "" for c in correlation[n, : n + 1]]
            cells = cells if is_few else [f"{others[other]:5.2f} with {names[other]}"]
            error = f"± {errors[n]:#.2g}".rstrip(".") if note != "fixed" else ""
            rows.append([names[n], _rounded(value, errors[n]), error, note, *cells])
        return rows

    def _notes(self) -> list[str]:
        notes = np.where(self.is_undetermined, "undetermined", "")
        if (feasible := self.result.details.feasible) is not None:
            value, lower, upper = map(_numbers, (self.params, *feasible[:2]))
            cases = [lower == upper, notes != "", value <= lower, value >= upper]
            notes = np.select(
                cases, ["fixed", "undetermined", "at lower bound", "at upper bound"], ""
            )
        return notes.tolist()


def _numbers(tree: Any) -> np.ndarray:
    leaves = map(np.ravel, map(np.asarray, jax.tree.leaves(tree)))
    return np.concatenate([a.view(a.real.dtype).astype(float) for a in leaves])


def _rounded(value: float, error: float) -> str:
    """To the second digit of its error."""
    if not (0 < error < math.inf and math.isfinite(value) and value):
        return f"{value:.6g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(max(digits, 2), 15)}g}".rstrip(".")
