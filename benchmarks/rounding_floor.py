"""Conjugate gradients on the sum of exp(x_i) - sqrt(i) x_i, down to a gradient of 1e-8."""

import jax
import jax.numpy as jnp

import jaxopt_book as jb
from benchmarks.measure import print_table
from benchmarks.solvers import SOLVERS


def main():
    jax.config.update("jax_enable_x64", True)
    objective, start, *_ = jb.problems.exponential_sum(100)
    result = jb.minimize(objective, start, jb.conjugate_gradient(), gtol=1e-8, max_steps=40)
    ends = {f"conjugate_gradient, {result.steps} steps": result.params} | {
        peer: SOLVERS[peer](lambda x, _: objective(x), 2000)(start, None, tolerance)
        for peer, tolerance in [("SciPy CG", 1e-8), ("Optimistix NonlinearCG", 1e-14)]
    }
    rows = [
        {
            "method": name,
            "largest gradient entry": float(jnp.abs(jax.grad(objective)(x)).max()),
            "loss": f"{objective(x):.11f}",
        }
        for name, x in ends.items()
    ]
    print_table("The rounding floor (peers may take 2,000 iterations)", rows)


if __name__ == "__main__":
    main()
