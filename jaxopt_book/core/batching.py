"""Under vmap on one CPU, solve small problems one after another, so that none waits for another."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from jaxopt_book.core import jaxprs
from jaxopt_book.core.platform import on_cpu
from jaxopt_book.core.tracing import is_tracing

# Vectorizing pays where the batch elements can share the reading of an array of so many entries.
_MIN_VECTORIZED_ENTRIES = 65_536
# A batch that returns more bytes goes through the memory checks that vectorizing would make.
_MAX_UNCHECKED_BYTES = 5e8


def call_sequentially_under_vmap(function: Callable[[], Any]) -> Any:
    """`function()`, which must capture nothing that is differentiated."""
    if not (on_cpu() and jax.device_count() == 1 and is_tracing()):
        return function()
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    call = jaxprs.as_function(jaxprs.rebuilt(jaxpr, jaxpr.constvars, jaxpr.outvars, jaxpr.eqns))
    # Effects include printing, and sums over the batch, which need all its elements at once.
    if not (jaxpr.effects or jaxpr.is_high or _has_large_array(jaxpr)):
        call = _with_sequential_rule(call)
    return jax.tree.unflatten(jax.tree.structure(shapes), call(*jaxpr.consts))


def _has_large_array(jaxpr: Any) -> bool:
    return any(
        jaxprs.count_entries(atom) >= _MIN_VECTORIZED_ENTRIES
        for equation in jaxprs.equations(jaxpr)
        if equation.primitive.name != "scan"  # Its body works on slices.
        for atom in [*equation.invars, *equation.outvars]
    )


def _with_sequential_rule(call: Callable[..., list]) -> Callable[..., list]:
    with_rule = custom_vmap(call)

    @with_rule.def_vmap
    def _(_size: int, is_batched: list[bool], *inputs: Any) -> tuple[list, list[bool]]:
        def call_element(own: list) -> list:
            return call(*(shared if x is None else x for x, shared in zip(own, inputs)))

        batches = [x if flag else None for x, flag in zip(inputs, is_batched)]
        outputs = call_sequentially_under_vmap(lambda: jax.lax.map(call_element, batches))
        if sum(output.size * output.dtype.itemsize for output in outputs) > _MAX_UNCHECKED_BYTES:
            axes = tuple(0 if flag else None for flag in is_batched)
            jax.eval_shape(jax.vmap(call, axes), *inputs)
        return outputs, [True] * len(outputs)

    return with_rule
