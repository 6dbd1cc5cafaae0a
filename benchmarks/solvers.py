"""Our minimizers and other libraries', behind one interface.

Each is a function (objective, max_steps) -> solve, and `solve(start, data, tolerance)` minimizes
`objective(x, data)`. Least-squares methods take the residuals from a `LeastSquares` objective.
Those written in JAX run under one `jax.jit`, and SciPy gets jitted derivatives.
"""

import functools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
import scipy.optimize

import jaxopt_book as jb

with warnings.catch_warnings(action="ignore"):  # It announces that it is unmaintained.
    import jaxopt

# Its Newton methods may take 20 products a variable in each step, and so run for hours.
SCIPY_SECONDS = 10


def ours(make, **options):
    def prepare(objective, max_steps):
        def solve(start, data, tolerance):
            return jb.minimize(
                objective, start, make(**options), args=(data,), max_steps=max_steps, gtol=tolerance
            ).params

        return jax.jit(solve)

    return prepare


def searched_step(tx, value_fn, carry):
    """A step of (x, state) that takes the loss and gradient from the last one's search."""
    x, state = carry
    value, grad = optax.value_and_grad_from_state(value_fn)(x, state=state)
    updates, state = tx.update(grad, state, x, value=value, grad=grad, value_fn=value_fn)
    return optax.apply_updates(x, updates), state


def optax_lbfgs(objective, max_steps):
    """The loop of optax's L-BFGS guide."""

    def solve(start, data, tolerance):
        tx = optax.lbfgs()
        step = functools.partial(searched_step, tx, lambda x: objective(x, data))

        def goes_on(carry):
            count, grad = (optax.tree.get(carry[1], key) for key in ("count", "grad"))
            largest = optax.tree.norm(grad, ord="inf")
            return (count == 0) | ((count < max_steps) & (largest > tolerance))

        return jax.lax.while_loop(goes_on, step, (start, tx.init(start)))[0]

    return jax.jit(solve)


@functools.cache
def _derivatives(objective):
    def product(x, v, data):
        return jax.jvp(lambda x: jax.grad(objective)(x, data), (x,), (v,))[1]

    return [jax.jit(f) for f in (jax.value_and_grad(objective), jax.hessian(objective), product)]


def _quietly(start, solve):
    with warnings.catch_warnings(action="ignore"):
        try:
            return solve(np.array(start)).x
        except ValueError:  # SciPy's factorizations refuse NaN.
            return start


def scipy_minimize(method):
    def prepare(objective, max_steps):
        both, hessian, product = _derivatives(objective)

        def value_and_grad(x, data):
            value, grad = both(x, data)
            return float(value), np.array(grad)

        options, second = {"maxiter": max_steps}, {}
        if method == "L-BFGS-B":
            options |= {"ftol": 0, "maxfun": 100 * max_steps}
        elif method == "trust-exact":
            second = {"hess": lambda *arguments: np.array(hessian(*arguments))}
        elif method in ("trust-ncg", "trust-krylov", "Newton-CG"):
            second = {"hessp": lambda *arguments: np.array(product(*arguments))}
        run = functools.partial(
            scipy.optimize.minimize, value_and_grad, jac=True, method=method, options=options
        )

        def solve(start, data, tolerance):
            deadline = time.perf_counter() + SCIPY_SECONDS

            def check_time(_):
                if time.perf_counter() > deadline:
                    raise StopIteration

            limits = {"tol": tolerance, "callback": check_time}
            return _quietly(start, functools.partial(run, args=(data,), **limits, **second))

        return solve

    return prepare


def scipy_least_squares(method):
    """With a tolerance of None, SciPy's defaults hold."""

    def prepare(objective, max_steps):
        (residuals,) = objective.residual_fns
        values, jacobian = jax.jit(residuals), jax.jit(jax.jacfwd(residuals))

        def solve(start, data, tolerance):
            limits = dict.fromkeys(("ftol", "xtol", "gtol"), tolerance) | {"max_nfev": max_steps}
            run = functools.partial(
                scipy.optimize.least_squares,
                lambda x: np.array(values(x, data)),
                jac=lambda x: np.array(jacobian(x, data)),
                method=method,
                **(limits if tolerance else {}),
            )
            return _quietly(start, run)

        return solve

    return prepare


def optimistix_solver(name):
    """Optimistix counts each line search trial as a step, so it gets five times as many."""

    def prepare(objective, max_steps):
        def solve(start, data, tolerance):
            solver = getattr(optimistix, name)(rtol=tolerance, atol=tolerance)
            if isinstance(solver, optimistix.AbstractLeastSquaresSolver):
                run, fn = optimistix.least_squares, objective.residual_fns[0]
            elif isinstance(solver, optimistix.AbstractRootFinder):
                run, fn = optimistix.root_find, jax.grad(objective)
            else:
                run, fn = optimistix.minimise, objective
            return run(fn, solver, start, data, max_steps=5 * max_steps, throw=False).value

        return jax.jit(solve)

    return prepare


def jaxopt_solver(name, **options):
    def prepare(objective, max_steps):
        on_residuals = name in ("LevenbergMarquardt", "GaussNewton")
        fn = objective.residual_fns[0] if on_residuals else objective

        def solve(start, data, tolerance):
            solver = getattr(jaxopt, name)(fn, maxiter=max_steps, tol=tolerance, **options)
            return solver.run(start, data).params

        return jax.jit(solve)

    return prepare


def torch_lbfgs(objective, max_steps):
    """For an objective that has a PyTorch twin in its attribute `in_torch`."""
    import torch

    def solve(start, data, tolerance):
        x, tensors = torch.tensor(np.array(start), requires_grad=True), map(torch.from_dlpack, data)
        data = list(tensors)
        lbfgs = torch.optim.LBFGS(
            [x],
            max_iter=max_steps,
            tolerance_grad=tolerance,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def closure():
            lbfgs.zero_grad()
            (loss := objective.in_torch(x, data)).backward()
            return loss

        lbfgs.step(closure)
        return jnp.asarray(x.detach().numpy())

    return solve


# By kind, which is named after our method.
KINDS = {
    "newton": {
        "newton": ours(jb.newton),
        "trust_region": ours(jb.trust_region),
        "SciPy trust-exact": scipy_minimize("trust-exact"),
        "Optimistix Newton": optimistix_solver("Newton"),
    },
    "newton_cg": {
        "newton_cg": ours(jb.newton_cg),
        **{f"SciPy {m}": scipy_minimize(m) for m in ("Newton-CG", "trust-ncg", "trust-krylov")},
    },
    "conjugate_gradient": {
        "conjugate_gradient": ours(jb.conjugate_gradient),
        "SciPy CG": scipy_minimize("CG"),
        "Optimistix NonlinearCG": optimistix_solver("NonlinearCG"),
        "JAXopt NonlinearCG": jaxopt_solver("NonlinearCG"),
    },
    "bfgs": {
        "bfgs": ours(jb.bfgs),
        "ssbroyden": ours(jb.ssbroyden),
        "SciPy BFGS": scipy_minimize("BFGS"),
        "Optimistix BFGS": optimistix_solver("BFGS"),
        "JAXopt BFGS": jaxopt_solver("BFGS"),
    },
    "lbfgs": {
        "lbfgs": ours(jb.lbfgs),
        "optax L-BFGS": optax_lbfgs,
        "SciPy L-BFGS-B": scipy_minimize("L-BFGS-B"),
        "Optimistix LBFGS": optimistix_solver("LBFGS"),
        "JAXopt LBFGS": jaxopt_solver("LBFGS"),
        "PyTorch LBFGS": torch_lbfgs,
    },
    "levenberg_marquardt": {
        "levenberg_marquardt": ours(jb.levenberg_marquardt),
        **{f"SciPy {m}": scipy_least_squares(m) for m in ("lm", "trf")},
        "Optimistix LM": optimistix_solver("LevenbergMarquardt"),
        "Optimistix GaussNewton": optimistix_solver("GaussNewton"),
        "JAXopt LM": jaxopt_solver("LevenbergMarquardt", solver="cholesky", materialize_jac=True),
        "JAXopt LM with CG": jaxopt_solver("LevenbergMarquardt"),
        "JAXopt GaussNewton": jaxopt_solver("GaussNewton"),
    },
}
SOLVERS = {name: prepare for kind in KINDS.values() for name, prepare in kind.items()}


def is_ours(name):
    return hasattr(jb, name)
