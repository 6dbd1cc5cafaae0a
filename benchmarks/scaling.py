"""Time and memory a step of the matrix-free methods, at a million and ten million parameters."""

import jax
import jax.numpy as jnp
import optax

import jaxopt_book as jb
from benchmarks.measure import compiled, interleaved, print_table, program_megabytes, stepper
from benchmarks.solvers import searched_step

METHODS = {
    "newton_cg, 10 inner iterations at most": jb.newton_cg(10),
    "conjugate_gradient": jb.conjugate_gradient(),
    "lbfgs": jb.lbfgs(),
    "optax.lbfgs": optax.lbfgs(),
}


def loss(x):
    """The same ill-conditioned blocks over and over, so that every size takes the same path."""
    curvatures = 1.0 + jnp.arange(x.size) % 100 * 10
    return jnp.sum(curvatures * (x**2 + x**4))


def compiled_step(tx, size):
    x = jnp.ones(size)
    carry = jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), (x, tx.init(x)))
    _, program = compiled(lambda carry: searched_step(tx, loss, carry), carry)
    return stepper(program, carry), program_megabytes(program)


def main():
    rows = {name: {"method": name} for name in METHODS}
    for label, size in [("1M", 10**6), ("5M", 5 * 10**6), ("10M", 10**7)]:
        steps = {name: compiled_step(tx, size) for name, tx in METHODS.items()}
        seconds = interleaved({name: step for name, (step, _) in steps.items()})
        for name, row in rows.items():
            row |= {f"ms, {label}": 1e3 * seconds[name], f"MB, {label}": steps[name][1]}
    print_table("One step in float32, line search included", list(rows.values()))


if __name__ == "__main__":
    main()
