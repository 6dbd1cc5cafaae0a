"""Differentiate a minimizer by the implicit function theorem, not through its iterations."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxopt_book.core.sharding import ravel
from jaxopt_book.drivers.hessian_solver import Solver, hessian_solver
from jaxopt_book.drivers.unknowns import Unknowns
from jaxopt_book.objectives.feasible import OnFace
from jaxopt_book.objectives.objective import Structure
from jaxopt_book.parts.derivatives.modes import exact_push, value_and_grad


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_minimizer(
    frozen: tuple[bool, ...],
    x: list,
    objective: Structure | OnFace,
    start: Any,
    converged: jax.Array,
) -> list[jax.Array]:
    """The unknowns x, with the derivative -H⁻¹ dg in the objective's data and the frozen leaves.

    That derivative is NaN unless the run converged and rounding leaves it well determined.
    """
    return x


def _derivative(frozen: tuple[bool, ...], primals: tuple, tangents: tuple) -> tuple[list, list]:
    solution, (_, objective, start, converged) = as_minimizer(frozen, *primals), primals
    x, unravel = ravel(solution)
    leaves, structure = jax.tree.flatten((objective, start))
    changes = jax.tree.leaves(tangents[1:3])
    varies = [not isinstance(change, SymbolicZero) for change in changes]
    data = list(itertools.compress(leaves, varies))

    def loss_with(data: list) -> Structure:
        new = iter(data)
        filled = [next(new) if is_varied else leaf for leaf, is_varied in zip(leaves, varies)]
        loss, params = jax.tree.unflatten(structure, filled)
        return loss.of(lambda x: Unknowns(params, frozen).whole(unravel(x)))

    def gradient(point: tuple[jax.Array, list]) -> jax.Array:
        return value_and_grad(loss_with(point[1]), x, objective.mode)(point[0])[1]

    if (push := exact_push(gradient, (x, data), objective.mode)) is None:
        raise TypeError(
            "The derivative of a solution needs second derivatives of the objective, in the "
            "parameters and the data, and JAX cannot work those out for this one."
        )
    point, first, fixed = jax.lax.stop_gradient((x, Unknowns(start, frozen).of(start), data))
    solver = hessian_solver(loss_with(fixed), point, ravel(first)[0], converged)
    no_change = [jnp.zeros_like(leaf) for leaf in data]
    change = list(itertools.compress(changes, varies))
    step = _solve_twice(
        solver, lambda v: push((v, no_change)), lambda v: push((v, change)), jnp.zeros_like(x)
    )
    return solution, unravel(step)


as_minimizer.defjvp(_derivative, symbolic_zeros=True)


def _solve_twice(solver: Solver, product: Callable, misfit: Callable, zero: jax.Array) -> jax.Array:
    """The v with misfit(v) = H v + dg = 0.

    The second solve mends the first. Its misfit cancels inside the model, before the digits are
    lost that forming H v and dg apart would cost. Only a solve of the whole right-hand side can
    be checked: that is the first, and in reverse mode the last.
    """
    checked, unchecked = (lambda _, b: solver.checked(b)), (lambda _, b: solver.unchecked(b))
    first = -jax.lax.custom_linear_solve(product, misfit(zero), checked, unchecked, symmetric=True)
    return first - jax.lax.custom_linear_solve(
        product, misfit(first), unchecked, checked, symmetric=True
    )
