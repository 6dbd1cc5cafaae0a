"""The parameters that an optimizer moves, as a short list of real arrays."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import from_real, rounded_like, to_real
from jaxopt_book.core.packing import leaf_numbers


@dataclasses.dataclass(frozen=True)
class Unknowns:
    """Frozen leaves are left out: they are data of the problem that the others solve."""

    params: Any
    frozen: tuple[bool, ...]

    def leaves_of(self, tree: Any) -> list:
        return list(itertools.compress(jax.tree.leaves(tree), [not f for f in self.frozen]))

    def of(self, tree: Any) -> list[jax.Array]:
        """The unknowns in a tree like the parameters."""
        return trees.merged(to_real(self.leaves_of(tree)))

    def split(self, x: list[jax.Array]) -> list[jax.Array]:
        """One real array for each leaf that is not frozen."""
        return trees.unmerged(x, to_real(self.leaves_of(self.params)))

    def whole(self, x: list[jax.Array]) -> Any:
        """The parameters with these unknowns."""
        new = iter(from_real(self.split(x), self.leaves_of(self.params)))
        leaves, structure = jax.tree.flatten(self.params)
        mixed = [old if is_frozen else next(new) for old, is_frozen in zip(leaves, self.frozen)]
        return jax.tree.unflatten(structure, mixed)

    def rounded(self, x: list[jax.Array]) -> list[jax.Array]:
        """The nearest point that the parameters' own dtypes can hold."""
        return trees.merged(rounded_like(self.split(x), self.leaves_of(self.params)))

    def spacing(self, sizes: list[jax.Array]) -> list[jax.Array]:
        """How far apart each parameter's dtype holds numbers of these sizes."""
        units = [float(jnp.finfo(leaf.dtype).eps) for leaf in self.leaves_of(self.params)]
        if len(set(units)) == 1:
            return trees.scale(units[0], sizes)
        return trees.merged([unit * leaf for unit, leaf in zip(units, self.split(sizes))])

    def first_non_finite(self, x: list[jax.Array]) -> jax.Array:
        """The number in the whole tree of the first leaf with a NaN or infinity, or -1."""
        numbers, none = self.leaves_of(leaf_numbers(self.params)), jnp.iinfo(jnp.int32).max
        labels = [jnp.full_like(leaf, n, jnp.int32) for n, leaf in zip(numbers, self.split(x))]
        marked = [jnp.where(jnp.isfinite(a), none, b) for a, b in zip(x, trees.merged(labels))]
        first = jnp.stack([jnp.min(array, initial=none) for array in marked]).min()
        return jnp.where(first < none, first, -1)
