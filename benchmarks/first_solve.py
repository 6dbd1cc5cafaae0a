"""One library's first solve, as a newcomer would write it. It runs in a process of its own."""

import functools
import json
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np

# Optimistix has no default tolerance. JAXopt's default, 1e-3, does not reach these answers.
TOLERANCE, MOST_STEPS = 1e-5, 1000
OPTIMISTIX = {
    "levenberg_marquardt": "LevenbergMarquardt",
    "newton": "Newton",
    "trust_region": "Newton",
    "bfgs": "BFGS",
    "lbfgs": "LBFGS",
    "conjugate_gradient": "NonlinearCG",
}
JAXOPT = {method: name for method, name in OPTIMISTIX.items() if name != "Newton"}


def line_fit(seed, points=120):
    """A Lorentzian line over an offset: four parameters, as a fresh closure over its data."""
    x = np.linspace(-3, 3, points, dtype=np.float32)
    noise = np.random.default_rng(seed).normal(0, 0.03, points).astype(np.float32)
    y = 2 / (1 + ((x - 0.3) / 0.6) ** 2) + 0.4 + noise
    return lambda p: p[0] / (1 + ((x - p[1]) / p[2]) ** 2) + p[3] - y, np.float32([1.5, 0, 1, 0])


def count_model(seed, size=12):
    """Poisson regression on 40 rows."""
    random = np.random.default_rng(seed)
    features = random.normal(0, 0.3, (40, size)).astype(np.float32)
    counts = random.poisson(np.exp(features.sum(1))).astype(np.float32)

    def loss(w):
        return jnp.mean(jnp.exp(features @ w) - counts * (features @ w)) + 0.01 * w @ w

    return loss, np.zeros(size, np.float32)


def many_leaves(count, is_joined):
    """A loss with terms for each leaf, or one that joins the leaves first."""
    centres = np.random.default_rng(0).normal(size=(count, 4)).astype(np.float32)

    def term(x, centre):
        return jnp.sum((x - centre) ** 2 + jnp.cos(x))

    def loss(leaves):
        return term(jnp.stack(leaves), centres) if is_joined else sum(map(term, leaves, centres))

    return loss, list(np.zeros_like(centres))


def ours():
    import jaxopt_book as jb

    def solve(method, fn, start):
        objective = jb.LeastSquares(fn) if method == "levenberg_marquardt" else fn
        return jb.minimize(objective, start, getattr(jb, method)()).params

    return solve


def optimistix():
    import optimistix

    def solve(method, fn, start):
        solver = getattr(optimistix, OPTIMISTIX[method])(TOLERANCE, TOLERANCE)
        run = optimistix.least_squares if method == "levenberg_marquardt" else optimistix.minimise
        if OPTIMISTIX[method] == "Newton":
            run, fn = optimistix.root_find, jax.grad(fn)
        return run(lambda x, _: fn(x), solver, start, max_steps=MOST_STEPS, throw=False).value

    return solve


def jaxopt():
    with warnings.catch_warnings(action="ignore"):  # It announces that it is unmaintained.
        import jaxopt

    def solve(method, fn, start):
        is_fit = method == "levenberg_marquardt"
        options = {"solver": "cholesky", "materialize_jac": True} if is_fit else {}
        solver = getattr(jaxopt, JAXOPT[method])(fn, tol=10 * TOLERANCE, **options)
        return jax.jit(solver.run)(start).params  # Without jit it takes three times as long.

    return solve


def gradient_alone():
    return lambda _, fn, start: (jax.jit(jax.value_and_grad(fn))(start), start)[1]


LIBRARIES = {
    "ours": ours,
    "Optimistix": optimistix,
    "JAXopt": jaxopt,
    "gradient alone": gradient_alone,
}
PROBLEMS = {"line": line_fit, "counts": count_model, "leaves": many_leaves}


def main(library, method, problem, cases):
    """Print the seconds to import and to solve all cases, and the last one's loss."""
    jax.block_until_ready(jnp.ones(2) + 1)  # The backend's start is no library's cost.
    began = time.perf_counter()
    solve = functools.partial(LIBRARIES[library](), method)
    imported = time.perf_counter()
    for case in cases:
        fn, start = PROBLEMS[problem](*case)
        answer = jax.block_until_ready(solve(fn, jax.device_put(start)))
    seconds, result = time.perf_counter() - imported, fn(answer)
    loss = float(result @ result / 2 if result.ndim else result)
    print(json.dumps({"import": imported - began, "solve": seconds, "loss": loss}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
