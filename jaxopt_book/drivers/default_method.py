"""The method that `minimize` takes when it is given none."""

from typing import Any

import optax

from jaxopt_book.core import trees
from jaxopt_book.core.compilation import Static, call_compiled
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.curvature import has_second_derivative
from jaxopt_book.second_order.lbfgs import lbfgs
from jaxopt_book.second_order.levenberg_marquardt import levenberg_marquardt
from jaxopt_book.second_order.trust_region import EXACT_UP_TO, trust_region


def default_method(
    objective: Structure, params: optax.Params, has_l1: bool
) -> optax.GradientTransformation:
    """Levenberg-Marquardt for least squares, a trust region if it is small, and else L-BFGS.

    With an L1 penalty a sum of squares counts as any loss, since most of its columns go unused.
    """
    if objective.residual_fns and not has_l1:
        return levenberg_marquardt()
    # Choosing takes several traces, which jit remembers for the next call.
    return call_compiled(_choose, objective, params).value()


def _choose(loss: Structure, params: Any) -> Static:
    x, objective = to_real(params), loss.of(lambda x: from_real(x, params))
    is_exact = trees.size(x) <= EXACT_UP_TO and has_second_derivative(objective, x)
    factory = trust_region if is_exact else lbfgs
    return Static(factory, factory)
