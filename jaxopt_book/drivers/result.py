"""What `minimize` returns."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxopt_book.core.compilation import Text
from jaxopt_book.core.status import RunStatus
from jaxopt_book.drivers.history import History
from jaxopt_book.drivers.messages import Outcome, explain
from jaxopt_book.drivers.verdict import Verdict
from jaxopt_book.objectives.feasible import FeasibleSet


class Details(NamedTuple):
    """What `Result.message` and a continued run need.

    Attributes:
        verdict: The test of the final point.
        gtol: The one that was asked for, or None.
        origin: Where the first call started.
        training_params: Where the optimizer stands, if that is not the reported point.
        feasible: The bounds and L1 penalty, if there were any.
    """

    verdict: Verdict
    gtol: jax.Array | None
    origin: optax.Params
    training_params: optax.Params | None
    feasible: FeasibleSet | None = None


class Result(NamedTuple):
    """The outcome of `minimize`. Pass it in place of the start to continue the run.

    Attributes:
        params: The last point at which loss and gradient were finite.
        value: The loss there, with any L1 penalty.
        converged: Whether that point passes the convergence test.
        status: A `RunStatus`, as an integer. `reason` names it, and `message` explains it.
        steps: Calls of the optimizer's update.
        evaluations: The optimizer's evaluations of loss and gradient. Curvature products are in
            `state`. Neither counts the convergence test's own.
        grad_norm: The largest magnitude in the gradient, leaving out parameters that it holds
            on a bound or at zero.
        aux: The objective's second result, with `has_aux`.
        state: The optimizer's last state.
        history: With `history=True`.
        method: The optimizer's name, or "custom" for a chain or another library's.
        details: For the library's own use.
    """

    params: optax.Params
    value: jax.Array
    converged: jax.Array
    status: jax.Array
    steps: jax.Array
    evaluations: jax.Array
    grad_norm: jax.Array
    aux: Any
    state: optax.OptState
    history: History | None
    method: str = Text("custom")
    details: Any = None

    @property
    def remaining(self) -> jax.Array:
        """The fall in loss that a Newton step from `params` still predicts."""
        return self.details.verdict.remaining

    @property
    def active(self) -> optax.Params:
        """Like `params`: -1 where one is on its lower bound, 1 on its upper bound, and else 0."""
        if self.details.feasible is None:
            return jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, np.int32), self.params)
        return self.details.feasible.active(self.params)

    @property
    def reason(self) -> Any:
        """The name of the status or, after vmap, an array of names."""
        names = np.array([status.name for status in RunStatus])[np.asarray(self.status)]
        return names if names.ndim else str(names)

    @property
    def message(self) -> Any:
        """What happened and what to do about it or, after vmap, an array of such texts."""
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(self.params)]
        dtype = max((leaf.dtype for leaf in jax.tree.leaves(self.params)), key=_rounding)
        outcomes = jax.device_get(
            Outcome(self.status, self.steps, self.value, self.grad_norm, *self.details[:2])
        )
        messages = np.empty(np.shape(self.status), object)
        for lane in np.ndindex(messages.shape):
            outcome = jax.tree.map(lambda field, lane=lane: field[lane], outcomes)
            messages[lane] = explain(outcome, self.method, paths, dtype)
        return messages if messages.ndim else messages.item()

    def __repr__(self) -> str:
        if not isinstance(self.status, jax.Array) or isinstance(self.status, jax.core.Tracer):
            return f"Result{tuple(self)}"
        summary = (
            f"Result({self.reason}, value={self.value}, grad_norm={self.grad_norm}, "
            f"steps={self.steps}, evaluations={self.evaluations}, params={self.params})"
        )
        return summary if self.status.ndim else f"{summary}\n{self.message}"


def _rounding(dtype: np.dtype) -> float:
    return float(jax.numpy.finfo(dtype).eps)
