"""The end of a run in plain words: what happened, and what to do about it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.status import RunStatus
from jaxopt_book.drivers.verdict import Verdict

_USE_CURVATURE = ("newton", "saddle_free_newton", "trust_region", "levenberg_marquardt")
_SADDLE = (
    "The loss curves down in some direction, as at a saddle. A start with equal values for like "
    "parameters often leads to one: vary it a little, or use trust_region()."
)


class Outcome(NamedTuple):
    """One run's numbers, on the host."""

    status: Any
    steps: Any
    value: Any
    grad_norm: Any
    verdict: Verdict
    gtol: Any


def explain(outcome: Outcome, method: str, paths: list[str], dtype: np.dtype) -> str:
    """`paths` names the leaves of the parameters, and `dtype` is the coarsest of theirs."""
    who = "The optimizer" if method == "custom" else method
    steps = f"{outcome.steps:,} step{'s' * int(outcome.steps != 1)}"
    leaf = f"params{paths[outcome.verdict.nan_leaf]}" if outcome.verdict.nan_leaf >= 0 else None
    if outcome.status == RunStatus.NON_FINITE:
        return _non_finite(outcome, who, steps, leaf)
    if outcome.status == RunStatus.CONVERGED:
        return f"{who} converged in {steps}: {_converged(outcome)}"
    is_cut_short = outcome.status == RunStatus.MAX_STEPS
    happened = f"reached the limit of {steps}" if is_cut_short else f"stalled after {steps}"
    return f"{who} {happened}. {_unconverged(outcome, method, leaf, dtype)}"


def _non_finite(outcome: Outcome, who: str, steps: str, leaf: str | None) -> str:
    what = f"the gradient in {leaf}" if leaf else "the loss"
    if outcome.steps == 0:
        what = what if np.isfinite(outcome.value) else "the loss"
        return (
            f"At the start, {what} is NaN or infinite. Look for NaN in the data, start inside the "
            "loss's domain, or rescale numbers that overflow."
        )
    return (
        f"{who} reached a point where {what} is NaN or infinite, after {steps}. The result holds "
        "the point before. Lower the learning rate, or use a method that checks its steps, such as "
        "lbfgs()."
    )


def _converged(outcome: Outcome) -> str:
    verdict = outcome.verdict
    text = "what is left to gain is at the level of rounding."
    if outcome.gtol is not None:
        text = f"no entry of the gradient exceeds gtol. {_prediction(outcome)}"
    if verdict.is_saddle:
        text += f" {_SADDLE}"
    elif verdict.is_singular:
        text += (
            " The loss is flat to rounding in some direction, so the parameters are not all "
            "determined. If they should be, centre the features or use float64."
        )
    return text


def _prediction(outcome: Outcome) -> str:
    remaining = float(outcome.verdict.remaining)
    if np.isfinite(remaining):
        return f"A Newton step predicts that the loss can still fall by {remaining:.2g}."
    return "The loss has a slope but no usable curvature here: it may be unbounded, or have kinks."


def _unconverged(outcome: Outcome, method: str, leaf: str | None, dtype: np.dtype) -> str:
    verdict = outcome.verdict
    if verdict.is_no_root:
        norm = (2 * outcome.value) ** 0.5
        return (
            f"The residuals have a local minimum here, at a norm of {norm:.3g}, and that is no "
            "root. Start elsewhere, or check that the equations have a solution."
        )
    if leaf:
        return (
            f"Just beyond this point the loss is finite, but the gradient in {leaf} is NaN or "
            "infinite. Look for a power, root, logarithm or norm of zero, and keep the zero out of "
            "it, as in jnp.where(x > 0, jnp.where(x > 0, x, 1) ** n, 0)."
        )
    if verdict.is_saddle and outcome.status == RunStatus.STALLED:
        return _SADDLE
    if verdict.ran_away:
        return (
            "The parameters have run off along a valley or plateau that is flat to rounding, so a "
            "lower loss may lie elsewhere. Start nearer the answer, or simplify the model."
        )
    if outcome.gtol is not None and verdict.passes:
        return (
            f"What is left to gain is at the level of rounding, but the gradient is still "
            f"{float(outcome.grad_norm):.2g}, above gtol. Raise gtol, or leave it out."
        )
    if verdict.underflows:
        return f"The loss is too small for {dtype}, and underflows. Rescale the data to be near 1."
    if outcome.status == RunStatus.MAX_STEPS:
        remedies = ["continue by passing this result as the start"]
    else:
        remedies = ["check the loss for kinks and the gradient for errors"]
    remedies.append("rescale and centre the parameters")
    if method not in _USE_CURVATURE:
        remedies.append("use trust_region() or levenberg_marquardt()")
    if jnp.finfo(dtype).bits < 64:
        remedies.append("use float64")
    return f"{_prediction(outcome)} To get there, {', '.join(remedies[:-1])}, or {remedies[-1]}."
