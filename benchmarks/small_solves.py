"""Warm solves of small problems, alone and under vmap, through each interface."""

import argparse
import functools
import statistics

import jax
import jax.numpy as jnp
import optax

import jaxopt_book as jb
from benchmarks import fit_problems, small_problems, verdicts
from benchmarks.measure import Target, interleaved, print_table, timed
from benchmarks.race import race
from benchmarks.solvers import is_ours

FITTING = ["levenberg_marquardt", "JAXopt LM", "Optimistix LM", "Optimistix GaussNewton"]
GENERAL = ["newton", "bfgs", "Optimistix Newton", "Optimistix BFGS", "JAXopt BFGS", "optax L-BFGS"]
GTOL = {"float32": 1e-3, "float64": 1e-6}
RATIOS = ["speed-up", "default stopping", "that without jit", "bind", "update"]
HIGHER_LIMIT = 200
GOAL = 2


def _own_loop(tx, fit, is_bound):
    """The loop that a user would write around `bind`, or around a bare `update`."""

    def solve(start, data):
        def loss(x):
            return fit.objective(x, data)

        objective = loss
        if isinstance(fit.objective, jb.LeastSquares):
            objective = jb.LeastSquares(lambda x: fit.objective.residual_fns[0](x, data))
        optimizer = jb.bind(tx, objective) if is_bound else tx
        keywords = {} if is_bound else {"value_fn": objective}

        def step(carry):
            count, x, state = carry
            known = {"value": state.value, "grad": state.grad}
            updates, state = optimizer.update(state.grad, state, x, **known, **keywords)
            return count + 1, optax.apply_updates(x, updates), state

        def goes_on(carry):
            return (jnp.abs(carry[2].grad).max() > fit.gtol) & (carry[0] < fit.max_steps)

        value, grad = jax.value_and_grad(loss)(start)
        state = optimizer.init(start)._replace(value=value, grad=grad)
        return jax.lax.while_loop(goes_on, step, (0, start, state))[1]

    return jax.jit(solve)


def _interfaces(fit, method):
    """Other ways to run the method, by name, as functions of start and data."""
    tx = getattr(jb, method)()

    def by_default(start, data):
        return jb.minimize(fit.objective, start, tx, args=(data,), max_steps=fit.max_steps).params

    if fit.is_batch:
        return {"default stopping": jax.jit(jax.vmap(by_default, (None, 0)))}
    return {
        "default stopping": jax.jit(by_default),
        "that without jit": by_default,
        "bind": _own_loop(tx, fit, is_bound=True),
        "update": _own_loop(tx, fit, is_bound=False),
    }


def compared(fit, names):
    """Our fastest method against the fastest peer, and that method by its other interfaces."""
    finishes = race(fit, names)
    # In lock step a peer pays for its whole limit on steps, so it starts with a low one.
    if fit.is_batch and (late := [name for name in names if name not in finishes]):
        finishes = race(fit._replace(max_steps=HIGHER_LIMIT), [*late, names[0]]) | finishes
    ours, peer = (
        min((n for n in finishes if is_ours(n) == side), key=finishes.get, default=None)
        for side in (True, False)
    )
    if not (ours and peer):
        return {"ours": ours or "none arrived", "peer": peer or "none arrived"}
    calls = {"speed-up": finishes[ours].call, "peer": finishes[peer].call}
    for name, solve in _interfaces(fit, ours).items():
        calls[name] = functools.partial(solve, fit.start, fit.data)
        timed(calls[name])
    seconds = interleaved(calls, rounds=5 if finishes[peer].seconds < 0.3 else 1, turn=0.02)
    theirs = seconds.pop("peer")
    row = {"ours": ours, "ms": 1e3 * seconds["speed-up"], "peer": peer, "its ms": 1e3 * theirs}
    return row | {name: theirs / value for name, value in seconds.items()}


def single_solves(dtype):
    for problem, fit in small_problems.single().items():
        names = FITTING if isinstance(fit.objective, jb.LeastSquares) else GENERAL
        found = compared(fit._replace(gtol=GTOL[dtype]), names)
        yield {"problem": problem, "size": fit.start.size} | found


def batches(dtype):
    """At 100,000 fits, only the peer that was fastest at 1,000 runs."""
    for make, counts in [(fit_problems.decays, (1000, 100_000)), (fit_problems.sigmoids, (1000,))]:
        names = FITTING[:3]
        for count in counts:
            fit = small_problems.with_dead_pixels(make(count))._replace(gtol=GTOL[dtype])
            found = compared(fit, names)
            names = [name for name in names if name in found.values()]
            yield {"problem": make.__name__, "size": count} | found


def summed_up(title, rows):
    mean = {
        key: statistics.geometric_mean(found)
        for key in RATIOS
        if (found := [row[key] for row in rows if key in row])
    }
    print_table(title, [*rows, {"problem": "geometric mean"} | mean])
    return Target(title, mean["speed-up"], GOAL)


GROUPS = {"single": ("Small solves", single_solves), "batches": ("Fits under vmap", batches)}


def main(dtypes=tuple(GTOL), groups=tuple(GROUPS)):
    targets = []
    for dtype in dtypes:
        with verdicts.precision(dtype):
            for title, rows in map(GROUPS.get, groups):
                targets.append(summed_up(f"{title} in {dtype}", list(rows(dtype))))
    return targets


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=GTOL, default=GTOL)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    print_table("Targets", [target._asdict() for target in main(**vars(parser.parse_args()))])
