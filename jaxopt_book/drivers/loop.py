"""A run of `minimize` in stretches: a hot loop of steps, and then a verdict if one is due."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.compose.chains import frozen_leaves
from jaxopt_book.compose.states import last_evaluation, states_of
from jaxopt_book.core import trees
from jaxopt_book.core.compilation import Static
from jaxopt_book.core.status import RunStatus, first_of
from jaxopt_book.drivers.bounded_verdict import judge_within_bounds
from jaxopt_book.drivers.descent import Descent, Point, Training
from jaxopt_book.drivers.history import History
from jaxopt_book.drivers.root_verdict import is_root
from jaxopt_book.drivers.stopping import Progress
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.drivers.verdict import Case, Verdict, judge
from jaxopt_book.objectives.feasible import Face, FeasibleSet
from jaxopt_book.objectives.objective import Structure

# On a large problem a verdict takes at most so many products, and one more for each evaluation of
# the run. If it decides nothing, because there is a `gtol`, it takes only a first look.
_PRODUCTS = 200


class Task(NamedTuple):
    """All that stays the same during a run.

    Attributes:
        objective: The traced objective.
        optimizer: The transformation.
        params: Where this call starts.
        state: The optimizer's state there. None for a fresh one.
        origin: Where the first call started, if this one continues a run.
        max_steps: The limit on steps.
        gtol: The gradient norm that counts as converged. None leaves that to the verdict.
        feasible: The bounds and L1 penalty, if there are any.
    """

    objective: Structure
    optimizer: Static
    params: optax.Params
    state: optax.OptState | None
    origin: optax.Params
    max_steps: Any
    gtol: Any
    feasible: FeasibleSet | None


class Run(NamedTuple):
    """All that changes. `point` is the last at which loss and gradient were finite."""

    training: Training
    point: Point
    progress: Progress
    start_value: jax.Array
    steps: jax.Array
    evaluations: jax.Array
    status: jax.Array
    wants_verdict: jax.Array
    frozen: Static

    @property
    def entry(self) -> History:
        return History(*self.point, self.evaluations)


class Judgement(NamedTuple):
    """A verdict, and what it changes in a run. `stands` is False if a thorough one must follow."""

    verdict: Verdict
    stands: jax.Array
    converged: jax.Array
    status: jax.Array
    progress: Progress
    wants_verdict: jax.Array

    def applied_to(self, run: Run) -> Run:
        return run._replace(
            status=self.status, progress=self.progress, wants_verdict=self.wants_verdict
        )


def _descent(task: Task, frozen: tuple[bool, ...]) -> Descent:
    return Descent(
        task.objective, task.optimizer.value, Unknowns(task.params, frozen), task.feasible
    )


def face_of(task: Task, run: Run) -> Face | None:
    """The bounds as they are seen from the run's point."""
    return _descent(task, run.frozen.value).face_at(run.point, run.training)


def begin(task: Task) -> Run:
    """The run before its first step."""
    optimizer = task.optimizer.value
    start = task.params if task.feasible is None else task.feasible.nearest(task.params)
    state = optimizer.init(start) if task.state is None else task.state
    frozen = frozen_leaves(optimizer, task.objective, task.params, state, {})
    if all(frozen):
        if states_of(optax.MaskedState, state):
            raise ValueError("The optimizer freezes every parameter: there is nothing to minimize.")
        frozen = (False,) * len(frozen)  # A learning rate of 0, which will stall.
    training, point, evaluations = _descent(task, frozen).first(start, state)
    run = Run(
        training=training,
        point=point,
        progress=Progress.at_start(point.value, point.grad_norm),
        start_value=point.value,
        steps=jnp.int32(0),
        evaluations=evaluations,
        status=jnp.int32(RunStatus.RUNNING),
        wants_verdict=jnp.bool_(False),
        frozen=Static(frozen, frozen),
    )
    return _with_status(task, run, point.is_finite)


def _with_status(task: Task, run: Run, is_finite: jax.Array) -> Run:
    grad_norm, is_searching = run.point.grad_norm, last_evaluation(run.training.state) is not None
    status = first_of(
        (~is_finite, RunStatus.NON_FINITE),
        (task.gtol is not None and grad_norm <= task.gtol, RunStatus.CONVERGED),
        (run.progress.has_stalled(is_searching), RunStatus.STALLED),
        (run.steps >= task.max_steps, RunStatus.MAX_STEPS),
    )
    wants_verdict = status != RunStatus.RUNNING
    if task.gtol is None:
        wants_verdict |= run.progress.wants_verdict(grad_norm)
    return run._replace(status=status, wants_verdict=wants_verdict)


def _step(task: Task, descent: Descent, run: Run) -> Run:
    training, point, evaluations = descent.next(run.training, run.point)
    before, after = (descent.unknowns.of(p.params) for p in (run.point, point))
    moved = trees.largest(trees.sub(after, before)) > 0
    is_finite = point.is_finite & jnp.isfinite(training.value)
    run = run._replace(
        training=training,
        point=trees.where(is_finite, point, run.point),
        progress=run.progress.after_step(point.value, point.grad_norm, moved),
        steps=run.steps + 1,
        evaluations=run.evaluations + evaluations,
    )
    return _with_status(task, run, is_finite)


def advance(task: Task, run: Run, until: Any, rows: History | None) -> tuple[Run, Any]:
    """Go on to step `until`, or until a verdict is due. Step k is recorded in a ring of `rows`."""
    descent = _descent(task, run.frozen.value)

    def step(carry: tuple[Run, Any]) -> tuple[Run, Any]:
        run = _step(task, descent, carry[0])
        return run, None if rows is None else carry[1].with_entry(run.steps, run.entry)

    def goes_on(carry: tuple[Run, Any]) -> jax.Array:
        run = carry[0]
        return (run.status == RunStatus.RUNNING) & ~run.wants_verdict & (run.steps < until)

    return jax.lax.while_loop(goes_on, step, (run, rows))


def judgement(task: Task, run: Run, is_thorough: bool = True) -> Judgement:
    """Judge the run's point. Unless thorough, leave out the code that only odd points need."""
    unknowns = Unknowns(run.point.params, run.frozen.value)
    products = _PRODUCTS + run.evaluations if task.gtol is None else None
    origin = task.origin if task.feasible is None else task.feasible.nearest(task.origin)
    case = Case(unknowns, run.point.value, origin, run.start_value, products, is_thorough)
    if (face := face_of(task, run)) is None:
        verdict, stands, _ = judge(task.objective, case)
    else:
        verdict, stands = judge_within_bounds(task.objective, face, case)
    failed_at = unknowns.first_non_finite(unknowns.of(run.training.grad))
    has_failed, has_ended = run.status == RunStatus.NON_FINITE, run.status != RunStatus.RUNNING
    verdict = verdict._replace(nan_leaf=jnp.where(has_failed, failed_at, verdict.nan_leaf))
    status = run.status
    if task.gtol is None:
        # While the optimizer can go on, a fall too small for the loss to show is worth having.
        is_done = jnp.where(has_ended, verdict.passes, verdict.is_exact) & ~has_failed
        status = first_of((is_done, RunStatus.CONVERGED), otherwise=status)
    if task.objective.must_vanish:
        is_false = (status == RunStatus.CONVERGED) & ~is_root(task.objective, face, case, verdict)
        verdict = verdict._replace(is_no_root=is_false)
        status = first_of((is_false, RunStatus.STALLED), otherwise=status)
    progress = run.progress.after_verdict(verdict, run.point.grad_norm)
    converged = status == RunStatus.CONVERGED
    return Judgement(verdict, stands, converged, status, progress, wants_verdict=jnp.bool_(False))
