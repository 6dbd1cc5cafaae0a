"""Two PDEs with known solutions, as physics-informed least squares."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, pi, sin

import jaxopt_book as jb

VISCOSITY = 0.01 / np.pi


def network(params, point):
    for weights, bias in params[:-1]:
        point = jnp.tanh(point @ weights + bias)
    return (point @ params[-1][0] + params[-1][1])[0]


def derivatives(u, point, axis):
    """u and its first and second derivatives along one axis."""
    direction = jnp.eye(2)[axis]
    (value, first), (_, second) = jax.jvp(
        lambda p: jax.jvp(u, (p,), (direction,)), (point,), (direction,)
    )
    return value, first, second


def poisson_solution(point):
    return sin(pi * point[0]) * sin(pi * point[1])


def poisson(u, point):
    return sum(derivatives(u, point, axis)[2] for axis in (0, 1)) + 2 * pi**2 * poisson_solution(
        point
    )


def burgers_solution(point):
    """From u = -sin(pi x), by the Cole-Hopf transform and Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(200)
    sources = point[0] - jnp.sqrt(4 * VISCOSITY * point[1]) * nodes
    shares = jax.nn.softmax(np.log(weights) - cos(pi * sources) / (2 * pi * VISCOSITY))
    return -shares @ sin(pi * sources)


def burgers(u, point):
    value, slope, bend = derivatives(u, point, 0)
    return derivatives(u, point, 1)[1] + value * slope - VISCOSITY * bend


class PDE(NamedTuple):
    """On [left, 1] x [0, 1]. Data lie on so many edges: the two sides, the bottom and the top."""

    equation: Any
    solution: Any
    left: float
    edges: int
    widths: tuple[int, ...]
    interior: int
    per_edge: int


PDES = {
    "poisson": PDE(poisson, poisson_solution, 0, 4, (2, 20, 20, 1), 900, 30),
    "burgers": PDE(burgers, burgers_solution, -1, 3, (2, 20, 20, 20, 1), 3000, 100),
}


class PINN(NamedTuple):
    objective: jb.LeastSquares
    start: Any
    error: Any


def make(name, seed):
    equation, solution, left, edges, widths, interior, per_edge = PDES[name]
    points, along = np.random.default_rng(0), np.linspace(0, 1, per_edge)

    def placed(unit_square):
        return unit_square * [1 - left, 1] + [left, 0]

    sides = [(0 * along, along), (1 + 0 * along, along), (along, 0 * along), (along, 1 + 0 * along)]
    boundary = placed(np.concatenate([np.stack(side, 1) for side in sides[:edges]]))
    inside, known = placed(points.random((interior, 2))), (boundary, jax.vmap(solution)(boundary))
    objective = jb.LeastSquares(
        jb.PerExample(lambda w, p: equation(lambda p: network(w, p), p) / interior**0.5, inside),
        jb.PerExample(lambda w, p: (network(w, p[0]) - p[1]) / len(boundary) ** 0.5, known),
    )
    rng = np.random.default_rng(seed)
    start = [
        (jnp.asarray(rng.normal(size=(m, n)) * (2 / (m + n)) ** 0.5), jnp.zeros(n))
        for m, n in pairwise(widths)
    ]
    grid = placed(points.random((5000, 2)))
    exact = jax.vmap(solution)(grid)

    @jax.jit
    def error(params):
        return jnp.linalg.norm(
            jax.vmap(network, (None, 0))(params, grid) - exact
        ) / jnp.linalg.norm(exact)

    return PINN(objective, start, error)
