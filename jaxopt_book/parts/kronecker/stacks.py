"""One step of every matrix of a group, with the refreshes of their bases taken in turns."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.parts.kronecker.factors import Pair, refreshed, turned
from jaxopt_book.parts.kronecker.layout import Layout

# A group is worked on in about this many batches, which are refreshed at different steps.
_BATCHES = 10


class Memory(NamedTuple):
    """What is kept of a matrix's gradients, in its eigenbases. A rule may keep no variances."""

    mean: jax.Array
    variances: jax.Array | None
    factors: Pair


# From a matrix's gradient to its direction, both in its eigenbases.
Rule = Callable[[jax.Array, Memory], tuple[jax.Array, Memory]]


def joined(stacks: list[jax.Array], layout: Layout) -> jax.Array:
    """One stack from those of several leaves, padded with zeros to whole blocks."""
    padding = [(0, 0), *((0, side.padding) for side in layout.sides)]
    return jnp.pad(jax.lax.concatenate(stacks, 0), padding)


def parted(stack: jax.Array, layouts: Sequence[Layout]) -> list[jax.Array]:
    """Undo `joined`."""
    _, rows, columns = layouts[0].stack_shape
    counts = [layout.stack_shape[0] for layout in layouts]
    return list(jax.lax.split(stack[:, :rows, :columns], counts))


def advance(
    rule: Rule, grads: jax.Array, memory: Memory, step: jax.Array, period: jax.Array, delay: int
) -> tuple[jax.Array, Memory]:
    """The directions for a stack of gradients. The first batch is refreshed `delay` steps late."""
    count = len(grads)
    batches = next(n for n in itertools.count(min(count, _BATCHES)) if count % n == 0)
    size = count // batches
    # The bases change most at the start, so all are also refreshed at steps 1, 2, 4 and 8.
    is_early = (step < period) & (step & (step - 1) == 0)

    def advance_batch(whole: Any, number: jax.Array) -> tuple[Any, None]:
        first = number * size
        grads, memory = jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, first, size), whole)
        directions, memory = jax.vmap(lambda *matrix: _step(rule, *matrix))(grads, memory)
        is_due = (step - delay - number * period // batches) % period == 0
        memory = trees.when(is_early | is_due, lambda: jax.vmap(_refresh)(memory), memory)
        whole = jax.tree.map(
            lambda a, part: jax.lax.dynamic_update_slice_in_dim(a, part, first, 0),
            whole,
            (directions, memory),
        )
        return whole, None

    return jax.lax.scan(advance_batch, (grads, memory), jnp.arange(batches, dtype=step.dtype))[0]


def _step(rule: Rule, grad: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
    bases = tuple(side.bases for side in memory.factors)
    direction, memory = rule(turned(grad, bases), memory)
    return turned(direction, bases, back=True), memory


def _refresh(memory: Memory) -> Memory:
    """Move to new bases. The mean turns with them, and variances mix by squared cosines."""
    factors, turns = refreshed(memory.factors)
    squared_cosines = jax.tree.map(jnp.square, turns)
    variances = jax.tree.map(lambda matrix: turned(matrix, squared_cosines), memory.variances)
    return Memory(turned(memory.mean, turns), variances, factors)
