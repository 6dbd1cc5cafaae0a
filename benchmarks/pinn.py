"""Relative L2 error against time on a physics-informed network, in float64.

Every candidate gets a pilot run of equal length. The best of ours, of optax's and of the dense
quasi-Newton peers then run for the full time from three starts. A run's error is the lowest seen
so far, and compilation is not timed.
"""

import argparse
import functools

import jax
import numpy as np
import optax
import optimistix

import jaxopt_book as jb
from benchmarks import pinn_problems
from benchmarks.measure import print_table, timed
from benchmarks.solvers import jaxopt

# A candidate is a list of phases: (share of the time, optimizer).
LBFGS = {size: optax.lbfgs(memory_size=size) for size in (20, 50, 100)}
ADAM = {rate: optax.adam(rate) for rate in (1e-3, 3e-3, 1e-2)}
CANDIDATES = {
    "optax": {
        **{f"Adam {rate}": [(1, tx)] for rate, tx in ADAM.items()},
        **{f"L-BFGS, memory {size}": [(1, tx)] for size, tx in LBFGS.items()},
        **{
            f"Adam, then L-BFGS, memory {size}": [(0.1, ADAM[3e-3]), (0.9, tx)]
            for size, tx in LBFGS.items()
        },
    },
    "dense": {name: [(1, name)] for name in ("JAXopt BFGS", "Optimistix BFGS")},
    "ours": {
        "levenberg_marquardt(scaled=False)": [(1, jb.levenberg_marquardt(scaled=False))],
        "ssbroyden": [(1, jb.ssbroyden())],
    },
}


def optax_stepper(tx, objective):
    reuses = tx not in ADAM.values()

    def step(params, state):
        if reuses:
            value, grad = optax.value_and_grad_from_state(objective)(params, state=state)
        else:
            value, grad = jax.value_and_grad(objective)(params)
        updates, state = tx.update(grad, state, params, value=value, grad=grad, value_fn=objective)
        return optax.apply_updates(params, updates), state

    return tx.init, step


def jaxopt_stepper(objective):
    solver = jaxopt.BFGS(lambda params: objective(params), tol=0)
    return solver.init_state, lambda params, state: tuple(solver.update(params, state))


def optimistix_stepper(objective):
    solver, loss = optimistix.BFGS(rtol=0, atol=0), lambda params, _: (objective(params), None)
    scalar, tags = jax.ShapeDtypeStruct((), float), frozenset()
    return (
        lambda params: solver.init(loss, params, None, {}, scalar, None, tags),
        lambda params, state: solver.step(loss, params, None, {}, state, tags)[:2],
    )


@functools.cache
def compiled_steps(tx, objective):
    """The optimizer's init, and a function that takes so many steps."""
    dense = {"JAXopt BFGS": jaxopt_stepper, "Optimistix BFGS": optimistix_stepper}
    init, step = dense[tx](objective) if tx in dense else optax_stepper(tx, objective)
    return init, jax.jit(lambda at, count: jax.lax.fori_loop(0, count, lambda _, c: step(*c), at))


def run(phases, problem, seconds):
    """Arrays of times and of the lowest error up to each."""
    params, times, errors = problem.start, [0.0], [1.0]
    for share, tx in phases:
        init, steps = compiled_steps(tx, problem.objective)
        end, count = times[-1] + share * seconds, 1
        carry = steps(steps((params, init(params)), 0), 0)
        while times[-1] < end:
            took, carry = timed(functools.partial(steps, carry, count))
            count = max(1, round(count * min(4, 0.1 / took)))
            times.append(times[-1] + took)
            errors.append(float(problem.error(params := carry[0])))
    return np.array(times), np.fmin.accumulate(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pde", choices=pinn_problems.PDES)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--pilot-seconds", type=float, default=4)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    problem, best, pilots = pinn_problems.make(options.pde, 0), {}, {}
    for side, candidates in CANDIDATES.items():
        for name, phases in candidates.items():
            pilots[name] = float(run(phases, problem, options.pilot_seconds)[1][-1])
        best[side] = min(candidates, key=pilots.get)
    print_table("Pilot runs", [{"method": name, "error": error} for name, error in pilots.items()])
    rows = []
    for seed in (1, 2, 3):
        seeded = problem._replace(start=pinn_problems.make(options.pde, seed).start)
        runs = {side: run(CANDIDATES[side][best[side]], seeded, options.seconds) for side in best}
        errors = {best[side]: float(found[1][-1]) for side, found in runs.items()}
        (times, ours), goal = runs["ours"], min(errors[best["optax"]], errors[best["dense"]])
        seconds = float(min(times[ours <= goal], default=np.inf))
        rows.append({"seed": seed} | errors | {"our seconds to the best peer's error": seconds})
    print_table(f"The error on {options.pde} after {options.seconds:g} s", rows)


if __name__ == "__main__":
    main()
