"""What L-BFGS itself costs, against optax: a step, and the time to a first result."""

import statistics

import jax
import jax.numpy as jnp
import optax

import jaxopt_book as jb
from benchmarks import solvers
from benchmarks.measure import Target, compiled, interleaved, print_table, program_megabytes, timed

METHODS = {"ours": jb.lbfgs, "optax": optax.lbfgs}
STEPS = 20


def problem(size, leaves):
    """A quadratic that costs next to nothing, and is far from solved after a few steps."""
    curvatures = jnp.split(jnp.geomspace(1e-3, 1, size), leaves)

    def loss(x, curvatures):
        return sum(jnp.sum(c * leaf * leaf) for c, leaf in zip(curvatures, x)) / 2

    return loss, [jnp.ones_like(c) for c in curvatures], curvatures


def steps_of(make, loss, start, data):
    """A call that takes `STEPS` steps, line searches included, and what it took to build."""
    tx = make()

    def run(state, x, data):
        def step(_, carry):
            return solvers.searched_step(tx, lambda x: loss(x, data), carry)

        x, state = jax.lax.fori_loop(0, STEPS, step, (x, state))
        return state, loss(x, data)

    fresh = jax.jit(tx.init)
    seconds, program = compiled(run, fresh(start), start, data)
    # Each call starts anew, in the buffers of the last.
    restart = jax.jit(lambda _, x: tx.init(x), donate_argnums=0, keep_unused=True)
    state = fresh(start)

    def call():
        nonlocal state
        state, value = program(restart(state, start), start, data)
        return value

    call(), call()  # The first two states differ in their weak types.
    return call, seconds, program_megabytes(program)


def first_results(size, leaves):
    """Median seconds from the first call to the solution, with nothing compiled before."""
    loss, start, data = problem(size, leaves)
    ways = {
        "ours": lambda: jb.minimize(loss, start, jb.lbfgs(), args=(data,), gtol=1e-3).params,
        "optax": lambda: solvers.optax_lbfgs(loss, 1000)(start, data, 1e-3),
    }
    seconds = {name: [] for name in ways}
    for _ in range(3):
        for name, way in ways.items():
            jax.clear_caches()
            seconds[name].append(timed(way)[0])
    return {name: statistics.median(values) for name, values in seconds.items()}


def main():
    rows, targets = [], []
    for size in (1000, 40_000, 1_000_000):
        for leaves in (1, 20):
            runs = {name: steps_of(make, *problem(size, leaves)) for name, make in METHODS.items()}
            seconds = interleaved({name: run[0] for name, run in runs.items()}, rounds=5)
            ratio = seconds["optax"] / seconds["ours"]
            row = {"parameters": size, "leaves": leaves, "speed-up": ratio}
            for name, (call, compile_seconds, megabytes) in runs.items():
                row |= {
                    f"{name}, ms": 1e3 * seconds[name] / STEPS,
                    f"{name}, compile s": compile_seconds,
                    f"{name}, MB": megabytes,
                    f"{name}, loss": float(call()),
                }
            rows.append(row)
            targets.append(Target(f"lbfgs step, {size:,} parameters in {leaves}", ratio, 2))
    print_table(f"A step of L-BFGS in float32, over the first {STEPS}", rows)

    rows = []
    for leaves in (1, 20):
        seconds = first_results(1000, leaves)
        ratio = seconds["optax"] / seconds["ours"]
        rows.append({"leaves": leaves, **seconds, "speed-up": ratio})
        targets.append(Target(f"lbfgs first result, 1,000 parameters in {leaves}", ratio, 2))
    print_table("Seconds from the first call to the first result", rows)
    return targets


if __name__ == "__main__":
    main()
