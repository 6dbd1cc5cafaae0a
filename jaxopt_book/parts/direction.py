"""Rules for search directions. Pickled checkpoints name this module."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxopt_book.core import trees
from jaxopt_book.parts.steps.problem import Problem


class SecantPair(NamedTuple):
    """A step s and the change y that it made to the gradient, both on one batch."""

    s: Any
    y: Any
    sy: jax.Array
    yy: jax.Array

    @classmethod
    def of(cls, s: Any, y: Any) -> "SecantPair":
        return cls(s, y, trees.dot(s, y), trees.dot(y, y))

    @property
    def is_usable(self) -> jax.Array:
        """False after a failed search or negative curvature, when a method should restart."""
        return trees.positive_or(self.sy / self.yy, 0) > 0


class Direction(NamedTuple):
    """A rule for search directions.

    Attributes:
        init: x -> memory.
        propose: (problem, memory) -> (downhill step to try first, memory, curvature products).
        observe: (memory, secant pair) -> memory, after each step. None if it needs no pairs.
    """

    init: Callable[[Any], Any]
    propose: Callable[[Problem, Any], tuple[Any, Any, Any]]
    observe: Callable[[Any, SecantPair], Any] | None = None


class DirectionState(NamedTuple):
    previous: Any
    memory: Any


def or_first_step_size(problem: Problem, size: jax.Array) -> jax.Array:
    """`size` if it is positive, or else a factor on the gradient that needs no curvature."""

    def first() -> jax.Array:  # The loss's scale cancels out.
        length = trees.positive_or(0.01 * trees.largest(problem.x), 1)
        return trees.positive_or(length / trees.largest(problem.rhs), 0)

    return trees.when_reading(problem.x, trees.positive_or(size, 0) == 0, first, size)
