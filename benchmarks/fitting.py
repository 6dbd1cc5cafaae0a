"""Bounded fits with error bars, a lasso, and a large sparse fit, against SciPy and its like."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse
import sklearn.linear_model

import jaxopt_book as jb
from benchmarks.measure import interleaved, print_table, program_megabytes, timed
from benchmarks.solvers import jaxopt

FITS, SCIPY_FITS = 10_000, 1_000


def decay(p, t, exp=jnp.exp):
    return p[0] * exp(-p[1] * t) + p[2]


def many_fits():
    """Half of the true offsets are 0, so their bound is often active. Ours is in float64 too."""
    rng, t = np.random.default_rng(0), np.linspace(0, 4, 50)
    truths = rng.uniform([1, 0.5, -1], [5, 2, 1], (FITS, 3)).clip(0)
    ys = decay(truths.T[..., None], t, np.exp) + 0.05 * rng.normal(size=(FITS, len(t)))
    start, bounds = np.ones(3), (0, np.inf)

    @jax.jit
    @jax.vmap
    def ours(y):
        fit = jb.curve_fit(decay, t, y, start, bounds=bounds)
        return fit.params, fit.stderr, fit.converged

    def slopes(t, a, k, _):
        return np.stack([np.exp(-k * t), -a * t * np.exp(-k * t), np.ones_like(t)], 1)

    def theirs():
        fit = functools.partial(scipy.optimize.curve_fit, lambda t, *p: decay(p, t, np.exp), t)
        return [fit(y, start, bounds=bounds, jac=slopes) for y in ys[:SCIPY_FITS]]

    first, (params, stderr, converged) = timed(lambda: ours(ys))
    expected, covariances = map(np.array, zip(*theirs()))
    errors = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    seconds = interleaved({"ours": lambda: ours(ys), "SciPy": theirs}, rounds=3)
    looped = seconds["SciPy"] * FITS / SCIPY_FITS
    row = {
        "first call": first,
        "warm": seconds["ours"],
        "SciPy": looped,
        "ratio": looped / seconds["ours"],
        "converged": int(converged.sum()),
        "most difference, in errors": float(abs((params[:SCIPY_FITS] - expected) / errors).max()),
        "in the errors": float(abs(stderr[:SCIPY_FITS] / errors - 1).max()),
    }
    print_table(f"Seconds for {FITS:,} fits; SciPy's from the first {SCIPY_FITS:,}", [row])


def lasso(correlation):
    """Each gets the loosest tolerance at which its loss is within 1e-8 of the lowest."""
    rng, rows, columns = np.random.default_rng(0), 500, 1000
    a = rng.normal(size=(rows, columns)) * (1 - correlation) ** 0.5
    a += rng.normal(size=(rows, 1)) * correlation**0.5
    y = a[:, :50] @ rng.normal(size=50) + rng.normal(size=rows)
    alpha, data, fortran = 0.1, jax.device_put((a, y)), np.asfortranarray(a)

    def loss(w, data):
        return jnp.mean((data[0] @ w - data[1]) ** 2) / 2

    @jax.jit
    def ours(tolerance, data):
        return jb.minimize(loss, jnp.zeros(columns), args=(data,), l1=alpha, gtol=tolerance).params

    @jax.jit
    def proximal(tolerance, data):
        solver = jaxopt.ProximalGradient(
            loss, jaxopt.prox.prox_lasso, maxiter=20_000, tol=tolerance
        )
        return solver.run(jnp.zeros(columns), alpha, data).params

    def coordinates(tolerance):
        model = sklearn.linear_model.Lasso(
            alpha, fit_intercept=False, tol=tolerance, max_iter=10**5
        )
        return model.fit(fortran, y).coef_

    def total(w):
        return float(loss(w, data) + alpha * abs(w).sum())

    solvers = {"ours": functools.partial(ours, data=data), "scikit-learn": coordinates}
    solvers["JAXopt"] = functools.partial(proximal, data=data)
    best, calls = coordinates(1e-12), {}
    for name, solve in solvers.items():
        for tolerance in 10.0 ** -np.arange(2, 10):
            if total(solve(tolerance)) <= total(best) * (1 + 1e-8):
                calls[name] = functools.partial(solve, tolerance)
                break
    row = {"correlation": correlation, "nonzero": int((best != 0).sum())}
    row["zeros that differ"] = int(((calls["ours"]() == 0) != (best == 0)).sum())
    return row | {name: 1e3 * s for name, s in interleaved(calls, rounds=3).items()}


def lassos():
    print_table("Milliseconds for a lasso of 500 x 1,000", [lasso(0.0), lasso(0.5)])


def sparse_fit(size):
    """A smooth signal, seen through a sensor that saturates. SciPy gets the sparse Jacobian."""
    rng = np.random.default_rng(0)
    y = np.tanh(np.sin(np.arange(size) / 50)) + 0.05 * rng.normal(size=size)
    differences = 10 * scipy.sparse.diags([-1.0, 1.0], [0, 1], (size - 1, size), format="csr")

    def residuals(x, y, xp=jnp):
        return xp.concatenate([xp.tanh(x) - y, 10 * (x[1:] - x[:-1])])

    def jacobian(x, *_):
        return scipy.sparse.vstack([scipy.sparse.diags(np.cosh(x) ** -2), differences], "csr")

    def solve(y):
        return jb.minimize(jb.LeastSquares(residuals), jnp.zeros(size), args=(y,), gtol=1e-6).value

    def theirs():
        settings = {"tr_solver": "lsmr", "gtol": 1e-6, "ftol": None, "xtol": None, "args": (y, np)}
        return scipy.optimize.least_squares(residuals, np.zeros(size), jacobian, **settings).cost

    compile_seconds, ours = timed(lambda: jax.jit(solve).lower(y).compile())
    seconds = interleaved({"ours": lambda: ours(y), "SciPy": theirs}, rounds=1)
    row = {"unknowns": size, "compile": compile_seconds, **seconds, "MB": program_megabytes(ours)}
    return row | {"loss over SciPy's, less 1": float(ours(y) / theirs() - 1)}


def sparse_fits():
    print_table("Seconds for a sparse fit", [sparse_fit(size) for size in (25_000, 100_000)])


def main():
    parts = {part.__name__: part for part in (many_fits, lassos, sparse_fits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    jax.config.update("jax_enable_x64", True)
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
