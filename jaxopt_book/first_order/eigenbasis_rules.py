"""What `soap` and `kl_shampoo` share: momentum in each matrix's eigenbases, and Adam elsewhere."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxopt_book.compose.links import chain
from jaxopt_book.compose.states import or_placeholder
from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_count, check_decay, check_non_negative, check_static
from jaxopt_book.core.coordinates import from_real, to_real, working_dtype
from jaxopt_book.core.sharding import in_any_layout, laid_out_as, split_like
from jaxopt_book.first_order.adam import bias_correction
from jaxopt_book.first_order.elementwise import divided, root
from jaxopt_book.first_order.fixed_norms import fixed_norms
from jaxopt_book.first_order.sgd import sgd
from jaxopt_book.parts.kronecker.factors import fresh
from jaxopt_book.parts.kronecker.layout import Layout, groups, layouts
from jaxopt_book.parts.kronecker.stacks import Memory, advance, joined, parted

MAX_DIM = 1024
# A rotation leaves rounding in every direction. Below this many units of it, nothing is amplified.
ROUNDING_UNITS = 100
# The largest norm of a matrix's gradient, as a multiple of its usual norm.
_MAX_SPIKE = 20


class Averaging(NamedTuple):
    """The decays, and the number of the step that is being taken."""

    b1: ArrayLike
    b2: ArrayLike
    eps: ArrayLike
    step: jax.Array

    def unbiased(self, variances: jax.Array) -> jax.Array:
        return trees.scale(bias_correction(self.b2, self.step), variances)


# From a rotated gradient to the variance of each of its entries, and the memory with it included.
Estimator = Callable[[Averaging, Layout, jax.Array, Memory], tuple[jax.Array, Memory]]


class EigenbasisRule:
    """An optimizer that divides each matrix's momentum by the roots of an estimator's variances.

    Its moments are lists with an array for each leaf. A matrix's are in its eigenbases, and only
    reshaped to look like the leaf, so that they can be sharded like it.
    """

    def __init__(
        self,
        estimator: Estimator,
        b1: ArrayLike,
        b2: ArrayLike,
        eps: ArrayLike,
        refresh_every: ArrayLike,
        max_dim: int,
        axes: Any,
        nesterov: bool,
    ) -> None:
        check_decay(b1=b1, b2=b2)
        check_non_negative(eps=eps)
        check_static(max_dim=max_dim)
        check_count(refresh_every=refresh_every, max_dim=max_dim)
        self.estimator, self.refresh_every, self.nesterov = estimator, refresh_every, nesterov
        self.averaging = functools.partial(Averaging, b1, b2, eps)
        self.layouts = functools.partial(layouts, axes=axes, max_dim=int(max_dim))
        # Or an update outside jit would compile its loops anew at every step.
        self._update_group = jax.jit(self._step_of_group, static_argnums=(0, 1))

    def fresh_factors(self, params: optax.Params) -> Any:
        """By group of equal matrices, the factors of their rows and of their columns."""
        leaves, factors = jax.tree.leaves(params), {}
        for name, members in groups(self.layouts(params)).items():
            count = sum(layout.stack_shape[0] for layout in members.values())
            index, layout = next(iter(members.items()))
            pair = tuple(fresh(side, count, working_dtype(leaves[index])) for side in layout.sides)
            factors[name] = split_like(pair, [leaves[index] for index in members])
        return or_placeholder(factors)

    def update(
        self, step: jax.Array, grads: optax.Updates, means: list, variances: list, factors: Any
    ) -> tuple[optax.Updates, list, list, Any]:
        """The directions, and the new means, variances and factors."""
        leaves, structure = jax.tree.flatten(grads)
        leaf_layouts = self.layouts(grads)
        reals = [to_real(leaf, mean.dtype) for leaf, mean in zip(leaves, means, strict=True)]
        results = {
            index: _adam(
                self.averaging(step), self.nesterov, reals[index], means[index], variances[index]
            )
            for index, layout in enumerate(leaf_layouts)
            if layout is None
        }
        new_factors = {}
        for delay, (name, members) in enumerate(groups(leaf_layouts).items()):
            if not (isinstance(factors, dict) and name in factors):
                raise ValueError(
                    f"The state has no factors for the matrices {name}. If it was saved by soap "
                    "before release 0.5.0, pass it through jb.upgrade_soap_state."
                )
            arrays = ([(reals[i], means[i], variances[i]) for i in members], factors[name])
            update = functools.partial(self._update_group, tuple(members.values()), delay)
            updated = in_any_layout(update, step, *arrays, like=arrays)
            by_leaf, new_factors[name] = laid_out_as(updated, arrays, always=step > 0)
            results.update(zip(members, by_leaf))
        directions, means, variances = (
            [results[index][part] for index in range(len(leaves))] for part in range(3)
        )
        directions = from_real(jax.tree.unflatten(structure, directions), grads)
        return directions, means, variances, new_factors or factors

    def _step_of_group(
        self, layouts: Sequence[Layout], delay: int, step: jax.Array, leaves: list[tuple], pair: Any
    ) -> tuple[list[tuple], Any]:
        averaging, layout = self.averaging(step), layouts[0]

        def rule(grad: jax.Array, memory: Memory) -> tuple[jax.Array, Memory]:
            variances, memory = self.estimator(averaging, layout, grad, memory)
            momentum, mean = _momentum(averaging, self.nesterov, grad, memory.mean)
            divisor = root(variances, averaging.eps, inside=False)
            divisor += ROUNDING_UNITS * jnp.finfo(grad.dtype).eps * divisor.max()
            return divided(momentum, divisor, averaging.eps), memory._replace(mean=mean)

        def as_stacks(layout: Layout, grad: jax.Array, *moments: Any) -> tuple:
            moments = jax.tree.map(lambda moment: moment.reshape(layout.stack_shape), moments)
            return layout.to_stack(grad), *moments

        def as_leaves(layout: Layout, direction: jax.Array, *moments: Any) -> tuple:
            moments = jax.tree.map(lambda moment: moment.reshape(layout.shape), moments)
            return layout.from_stack(direction), *moments

        stacks = [as_stacks(layout, *arrays) for layout, arrays in zip(layouts, leaves)]
        grads, mean, variances = jax.tree.map(lambda *parts: joined(list(parts), layout), *stacks)
        period = jnp.asarray(self.refresh_every, step.dtype)
        memory = Memory(mean, variances, pair)
        grads = jax.vmap(_clip_spike)(grads, memory)
        directions, memory = advance(rule, grads, memory, step, period, delay)
        parts = [
            [None] * len(layouts) if stack is None else parted(stack, layouts)
            for stack in (directions, memory.mean, memory.variances)
        ]
        return [as_leaves(*arrays) for arrays in zip(layouts, *parts)], memory.factors


def _clip_spike(grad: jax.Array, memory: Memory) -> jax.Array:
    """Scale down a gradient whose norm far exceeds both the running norm and its typical entries'.

    The rotations would spread one huge entry over all the others, and stop them for hundreds of
    steps, or turn them to NaN.
    """
    fixed, memory = jax.lax.stop_gradient((grad, memory))
    if memory.variances is None:
        running_square = math.prod(side.eigenvalues.sum() for side in memory.factors)
    else:
        running_square = memory.variances.sum()
    magnitudes = jnp.abs(fixed)
    nonzero_count = jnp.maximum(jnp.sum(magnitudes > 0), 1).astype(grad.dtype)
    geometric_mean = jnp.exp(jnp.log(trees.positive_or(magnitudes, 1)).sum() / nonzero_count)
    usual_norm = jnp.maximum(jnp.sqrt(running_square), geometric_mean * jnp.sqrt(nonzero_count))
    info = jnp.finfo(grad.dtype)
    limit = jnp.minimum(_MAX_SPIKE * usual_norm, float(info.max * info.eps) ** 0.5)
    unit = trees.power_of_two(magnitudes.max())  # In this unit the squares cannot overflow.
    excess = jnp.sqrt(jnp.sum((fixed / unit) ** 2)) * (unit / limit)
    return grad / jnp.maximum(excess, 1)


def _momentum(
    averaging: Averaging, nesterov: bool, grad: jax.Array, mean: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The average that the step follows, free of bias, and the one that is stored."""
    b1, step = averaging.b1, averaging.step
    followed = mean = trees.moving_average(mean, grad, b1)
    if nesterov:
        followed, step = trees.moving_average(mean, grad, b1), optax.safe_increment(step)
    return trees.scale(bias_correction(b1, step), followed), mean


def _adam(
    averaging: Averaging, nesterov: bool, grad: jax.Array, mean: jax.Array, variances: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    momentum, mean = _momentum(averaging, nesterov, grad, mean)
    variances = trees.moving_average(variances, grad * grad, averaging.b2)
    divisor = root(averaging.unbiased(variances), averaging.eps, inside=False)
    return divided(momentum, divisor, averaging.eps), mean, variances


def with_rate_and_decay(
    link: optax.GradientTransformation,
    learning_rate: optax.ScalarOrSchedule,
    weight_decay: float | jax.Array | None,
    mask: Any,
    keep_norms: Any,
    axes: Any,
) -> optax.GradientTransformationExtraArgs:
    """The link, any decoupled weight decay, the learning rate, and any fixing of norms."""
    links = [link, sgd(learning_rate)]
    if weight_decay is not None:
        check_non_negative(weight_decay=weight_decay)
        links.insert(1, optax.add_decayed_weights(weight_decay, mask))
    if keep_norms is not False:
        links.append(fixed_norms(keep_norms, axes))
    return chain(*links)
