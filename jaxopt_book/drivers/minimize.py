"""Run any optax transformation to a minimum."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.chains import chain_key, refuse_lookahead
from jaxopt_book.compose.identity import identity_of
from jaxopt_book.core import trees
from jaxopt_book.core.checks import (
    as_floats,
    check_alike,
    check_inexact,
    check_non_negative,
    check_static,
)
from jaxopt_book.core.compilation import Static, Text, call_compiled, full_matmul_precision
from jaxopt_book.core.coordinates import working_dtype
from jaxopt_book.core.dtypes import cast_like
from jaxopt_book.core.packing import packed, packed_like, unpacked
from jaxopt_book.core.tracing import has_tracers, is_tracing, without_derivative
from jaxopt_book.drivers.default_method import default_method
from jaxopt_book.drivers.implicit import as_minimizer
from jaxopt_book.drivers.loop import Task, face_of
from jaxopt_book.drivers.result import Details, Result
from jaxopt_book.drivers.running import MOST_STEPS, Ending, Reporting, run_from_python, run_traced
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.objectives.bounds import feasible_set
from jaxopt_book.objectives.feasible import FeasibleSet, OnFace
from jaxopt_book.objectives.objective import Structure, scalar_of
from jaxopt_book.objectives.with_data import traced_objective


def minimize(
    value_fn: Callable,
    params: optax.Params | Result,
    optimizer: optax.GradientTransformation | None = None,
    *,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    bounds: Any = None,
    l1: Any = None,
    max_steps: int = 1000,
    gtol: ArrayLike | None = None,
    has_aux: bool = False,
    history: bool = False,
    progress: bool | int = False,
) -> Result:
    """Minimize `value_fn(params, *args, **kwargs)`.

    It works under jit and vmap. The solution can be differentiated in `args`, `bounds`, `l1` and
    whatever `value_fn` captures; that derivative is NaN unless the run converged.

    Args:
        value_fn: The objective: a function, a `LeastSquares` or a `Composite`.
        params: The start, as any pytree. Or an earlier result, to continue its run, with its
            `bounds` and `l1` unless new ones are given.
        optimizer: Any optax transformation. The default is `levenberg_marquardt()` for a
            `LeastSquares`, `trust_region()` up to 256 parameters, and `lbfgs()` for more or where
            there is no second derivative.
        args: Data for the objective. New data of the same shapes needs no new compilation.
        kwargs: More data, by name.
        bounds: (lower, upper). Each is a number, a tree like the parameters, or a prefix of one.
            None, infinity or a name that a dict leaves out is no bound. The objective is never
            evaluated outside, and a start outside is moved inside.
        l1: Add this times the magnitude of each parameter to the loss. It is given like a bound.
        max_steps: The limit on updates.
        gtol: Converge when no gradient entry exceeds this in magnitude. By default the run goes
            on until what is left to gain is within rounding, whatever the problem's units.
        has_aux: Whether the objective returns (loss, aux).
        history: Record every step, which takes a copy of the parameters for each.
        progress: Print a line every so many steps. True is every 10.

    Examples:
        >>> result = jb.minimize(lambda x, c: jnp.cosh(x - c), 0.0, args=(2.0,))
        >>> print(f"{result.params:.4f}", result.reason, result.method)
        2.0000 CONVERGED trust_region
    """
    _check_arguments(value_fn, optimizer, max_steps, gtol, history, progress)
    start, state, origin = _starting_point(params)
    if isinstance(params, Result) and (earlier := params.details.feasible) is not None:
        bounds, l1 = earlier[:2] if bounds is None else bounds, earlier.l1 if l1 is None else l1
    if not has_tracers(max_steps):
        max_steps = int(min(max_steps, MOST_STEPS))
    if gtol is not None:
        gtol = gtol if has_tracers(gtol) else np.asarray(gtol, working_dtype(start))
    every = 10 if progress is True else int(progress)
    reporting = Reporting(int(max_steps) if history else None, min(every, MOST_STEPS))
    is_flat = optimizer is None or bool((given := identity_of(optimizer)) and given.is_flat)
    x = packed(start) if is_flat else start
    if (feasible := feasible_set(start, bounds, l1)) is not None:
        feasible = FeasibleSet(
            *(None if part is None else packed_like(x, part) for part in feasible)
        )
    with full_matmul_precision():
        objective = traced_objective(value_fn, x, args, kwargs)
        _check_aux(objective.returns_aux, has_aux)
        optimizer = default_method(objective, x, l1 is not None) if optimizer is None else optimizer
        key = chain_key(optimizer, objective, x, {})
        task = Task(objective, Static(optimizer, key), x, None, x, max_steps, gtol, feasible)
        if state is not None:
            task = _continued(task, start, state, origin)
        settings = Static((reporting, has_aux), (reporting, has_aux))
        if key is None:  # The optimizer holds a traced setting, so no program can be shared.
            result = _under_trace(task, settings)
        elif has_tracers(task) or is_tracing():
            result = call_compiled(_under_trace, task, settings)
        else:
            result = _from_python(task, reporting, has_aux)
    result = result if x is start else unpacked(result)
    identity = identity_of(optimizer)
    return result._replace(method=Text(identity.name)) if identity else result


def _continued(task: Task, start: Any, state: optax.OptState, origin: Any) -> Task:
    """The task of going on from an earlier result, whose parts are not packed."""
    init = task.optimizer.value.init
    check_alike(
        "To continue a run, give minimize the same optimizer as before. To change it, "
        "start from result.params.",
        state,
        jax.eval_shape(init, start),
    )
    if task.params is not start:
        model = jax.eval_shape(init, task.params), task.params
        state, origin = packed_like(model, (state, origin))
    return task._replace(state=state, origin=origin)


def _check_arguments(
    value_fn: Any, optimizer: Any, max_steps: Any, gtol: Any, history: bool, progress: Any
) -> None:
    if callable(optimizer) and not hasattr(optimizer, "update"):
        name = getattr(optimizer, "__name__", "bfgs")
        raise TypeError(f"The optimizer is a factory that was not called. Write {name}().")
    if not (callable(value_fn) and (optimizer is None or hasattr(optimizer, "update"))):
        raise TypeError(
            "Call minimize(value_fn, params, optimizer) with a function and an optax "
            f"transformation such as bfgs(), not {value_fn!r} and {optimizer!r}."
        )
    limit = min(max_steps, MOST_STEPS) if isinstance(max_steps, int | float) else max_steps
    check_non_negative(max_steps=limit, gtol=0 if gtol is None else gtol, progress=int(progress))
    if history:
        check_static(max_steps=max_steps)


def _starting_point(given: Any) -> tuple[optax.Params, optax.OptState | None, optax.Params]:
    """The parameters, the optimizer's state if a run continues, and where that run began."""
    if isinstance(given, Result):
        training = given.details.training_params
        return given.params if training is None else training, given.state, given.details.origin
    given = as_floats(given)
    check_inexact(given)
    refuse_lookahead(given)
    if trees.size(given) == 0:
        raise ValueError("params holds no numbers, so there is nothing to minimize.")
    start = cast_like(given, given)  # Python numbers take their dtype.
    return start, None, start


def _from_python(task: Task, reporting: Reporting, has_aux: bool) -> Result:
    # NumPy data would else be copied to the device for each stretch of the run.
    is_host_array = lambda leaf: isinstance(leaf, np.ndarray) and leaf.ndim  # noqa: E731
    task = jax.tree.map(lambda leaf: jax.device_put(leaf) if is_host_array(leaf) else leaf, task)
    ending = run_from_python(task, reporting)
    params, value, _ = ending.run.point
    aux = call_compiled(_output, task.objective, params)[1] if has_aux else None
    return _result(task, ending, params, value, aux)


def _under_trace(task: Task, settings: Static) -> Result:
    reporting, has_aux = settings.value
    fixed = jax.lax.stop_gradient(task)
    if task.optimizer.key is None:  # The solution does not depend on the optimizer's settings.
        ending = without_derivative(lambda: run_traced(fixed, reporting))
    else:
        ending = run_traced(fixed, reporting)
    run = ending.run
    start = task.params
    objective: Structure | OnFace = task.objective
    if task.feasible is not None:
        face = face_of(fixed._replace(feasible=task.feasible), run)
        objective, start = OnFace(task.objective, face), task.feasible.nearest(start)  # type: ignore[arg-type]
    unknowns = Unknowns(start, run.frozen.value)
    x = unknowns.of(run.point.params)
    solution = unknowns.whole(as_minimizer(unknowns.frozen, x, objective, start, ending.converged))
    output = _output(task.objective, solution)
    value = scalar_of(output)
    value = value if task.feasible is None else task.feasible.penalized(value, solution)
    return _result(fixed, ending, solution, value, output[1] if has_aux else None)


def _output(objective: Structure, params: optax.Params) -> Any:
    return objective(params)


def _check_aux(returns_aux: bool, has_aux: bool) -> None:
    if returns_aux != has_aux:
        raise TypeError(
            "Pass has_aux=True exactly when the objective returns (loss, aux). LeastSquares and "
            "Composite do so when they are given has_aux=True themselves."
        )


def _result(task: Task, ending: Ending, params: Any, value: jax.Array, aux: Any) -> Result:
    run = ending.run
    return Result(
        params=params,
        value=value,
        converged=ending.converged,
        status=run.status,
        steps=run.steps,
        evaluations=run.evaluations,
        grad_norm=run.point.grad_norm,
        aux=aux,
        state=run.training.state,
        history=ending.history,
        details=Details(ending.verdict, task.gtol, task.origin, run.training.params, task.feasible),
    )
