"""The loops and branches in a step of `minimize` at which an accelerator waits for the host.

Each loop of unknown length waits once a pass, and each branch once. What lies inside a branch is
rare, and is not counted. It traces as for a GPU, so it needs none.
"""

from unittest import mock

import jax

import jaxopt_book as jb
from benchmarks import fit_problems
from benchmarks.measure import print_table
from jaxopt_book.core.jaxprs import parts_of

METHODS = ["lbfgs", "bfgs", "newton_cg", "newton", "trust_region", "levenberg_marquardt"]


def waits(jaxpr):
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("while", "cond") and not equation.params.get("branches_platforms"):
            yield name
        if name != "cond":
            for part in parts_of(equation):
                yield from waits(part)


def counted(method):
    objective, start, data, *_ = fit_problems.ringing(100)

    def solve(start):
        return jb.minimize(objective, start, getattr(jb, method)(), args=(data,), gtol=1e-3)

    jax.clear_caches()
    with mock.patch("jax.default_backend", return_value="gpu"):
        (run,) = (e for e in jax.make_jaxpr(solve)(start).eqns if e.primitive.name == "jit")
    loop = next(e for e in parts_of(run)[0].eqns if e.primitive.name == "while")
    found = ["while", *waits(loop.params["body_jaxpr"])]
    return {"method": method, "loops": found.count("while"), "branches": found.count("cond")}


def main():
    print_table("Waits for the host in one step", list(map(counted, METHODS)))


if __name__ == "__main__":
    main()
