"""A loss that is a sum of squares."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jax.typing import ArrayLike

from jaxopt_book.core.checks import check_choice, check_positive
from jaxopt_book.objectives.arguments import Data
from jaxopt_book.objectives.objective import (
    Mode,
    Structure,
    check_mode,
    half_sum_of_squares,
    pytree_of,
)
from jaxopt_book.objectives.per_example import PerExample, model_of, traced_model
from jaxopt_book.objectives.robust import LOSSES, Softening


@pytree_of("residual_fns")
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class LeastSquares(Structure):
    """Half the sum of squares of residuals, as a callable that methods can look into.

    Args:
        residual_fns: One or more functions `(params, ...) -> pytree`, or `PerExample` groups.
        has_aux: The one function returns (residuals, aux), and the objective (value, aux).
        mode: As for `Objective`.
        loss: "linear", or one of SciPy's robust losses rho, which weigh outliers ever less:
            "huber", "soft_l1", "cauchy" or "arctan". A residual r then adds s² rho(r² / s²) / 2.
        loss_scale: s, the size of residual at which a robust loss sets in. SciPy's `f_scale`.

    Examples:
        >>> print(jb.LeastSquares(lambda x: {"a": x - 1, "b": 2 * x})(3.0))
        20.0
    """

    residual_fns: tuple[Callable, ...]
    has_aux: bool
    mode: Mode

    # With a robust loss: the same objective without it, and the loss.
    robust = None

    def __init__(
        self,
        *residual_fns: Callable,
        has_aux: bool = False,
        mode: Mode = "auto",
        loss: str = "linear",
        loss_scale: ArrayLike = 1.0,
    ) -> None:
        if not residual_fns or not all(map(callable, residual_fns)):
            raise TypeError("LeastSquares takes one or more functions that return residuals.")
        if has_aux and (len(residual_fns) > 1 or isinstance(residual_fns[0], PerExample)):
            raise ValueError("has_aux needs a single residual function, and not a PerExample.")
        check_mode(mode)
        check_choice("loss", loss, LOSSES)
        check_positive(loss_scale=loss_scale)
        if loss != "linear":
            softening = Softening(loss, loss_scale)
            plain = LeastSquares(*residual_fns, has_aux=has_aux, mode=mode)
            vars(self).update(robust=(plain, softening))
            residual_fns = tuple(softening.after(fn, has_aux) for fn in residual_fns)
        vars(self).update(residual_fns=residual_fns, has_aux=has_aux, mode=mode)

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        residuals = [Data(args, kwargs).call(fn, params) for fn in self.residual_fns]
        if self.has_aux:
            return half_sum_of_squares(residuals[0][0]), residuals[0][1]
        return half_sum_of_squares(residuals)

    def traced(self, params: Any, data: Data) -> "LeastSquares":
        programs = (traced_model(fn, params, data) for fn in self.residual_fns)
        return LeastSquares(*programs, has_aux=self.has_aux, mode=self.mode)

    def of(self, convert: Callable[[Any], Any]) -> "LeastSquares":
        fns = (model_of(fn, convert, self.has_aux) for fn in self.residual_fns)
        return LeastSquares(*fns, mode=self.mode)

    def plus_squares(self, fn: Callable[[Any], Any]) -> "LeastSquares":
        return LeastSquares(*self.residual_fns, fn, mode=self.mode)

    @property
    def returns_aux(self) -> bool:
        return self.has_aux

    def _parts(self) -> Sequence[Callable]:
        return self.residual_fns


@pytree_of("residual_fns")
class Equations(LeastSquares):
    """Residuals that must all be zero at the answer."""

    must_vanish = True

    def traced(self, params: Any, data: Data) -> "Equations":
        return Equations(*super().traced(params, data).residual_fns, has_aux=self.has_aux)
