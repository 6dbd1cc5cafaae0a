"""First derivatives in whichever mode a function has, which is found by trying to trace it.

A `while_loop` has only forward mode, and a `custom_vjp` only reverse mode.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import from_real, to_real
from jaxopt_book.core.jaxprs import TRACING_ERRORS, calls, can_trace, equations
from jaxopt_book.core.sharding import ravel
from jaxopt_book.objectives.objective import Mode
from jaxopt_book.parts.derivatives.chunks import images_of_basis

Linear = Callable[[Any], Any]

# Common operations with a batching rule. A program of only these is spared a trial trace.
_BATCHABLE_PRIMITIVES = """
    abs acos add add_any and argmax argmin asin asinh atan atan2 bitcast_convert_type
    broadcast_in_dim ceil clamp concatenate cond convert_element_type copy cos cosh cumsum
    custom_jvp_call custom_vmap_call digamma div dot_general dynamic_slice dynamic_update_slice eq
    erf erfc exp exp2 expm1 floor gather ge gt integer_pow iota is_finite jit le lgamma log log1p
    logistic lt max min mul ne neg not or pad platform_index pow reduce_and reduce_max reduce_min
    reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left shift_right_logical
    sign sin sinh slice split sqrt square squeeze stack stop_gradient sub tan tanh transpose unstack
    while xor
"""


def _can_batch(linear: Linear, like: Any) -> bool:
    # Missing derivatives of uncommon operations may be reported only when those are batched.
    def batched(v: Any) -> Any:
        return jax.vmap(linear)(jax.tree.map(lambda leaf: leaf[None], v))

    try:
        names = {equation.primitive.name for equation in equations(jax.make_jaxpr(linear)(like))}
    except TRACING_ERRORS:
        return False
    return names.issubset(_BATCHABLE_PRIMITIVES.split()) or can_trace(batched, like)


def has_forward_mode(fn: Callable, x: Any, mode: Mode) -> bool:
    if mode != "auto":
        return mode == "forward"
    return _can_batch(lambda v: jax.jvp(fn, (x,), (v,))[1], x)


def has_reverse_mode(fn: Callable, x: Any, mode: Mode) -> bool:
    def pulled(x: Any) -> Any:
        y, pull = jax.vjp(fn, x)
        return pull(y)

    return can_trace(pulled, x) if mode == "auto" else mode == "reverse"


def value_and_grad(fn: Callable, like: Any, mode: Mode) -> Callable[[Any], tuple[jax.Array, Any]]:
    """`jax.value_and_grad(fn)` for points like this one. It is traced once, however often used."""
    reverse = jax.jit(jax.value_and_grad(fn))
    if mode != "forward":
        try:
            reverse.eval_shape(like)
        except TRACING_ERRORS:
            if not has_forward_mode(fn, like, mode):
                raise
        else:
            return reverse

    def forward(params: Any) -> tuple[jax.Array, Any]:
        x = to_real(params)

        def slope(v: Any) -> jax.Array:
            return jax.jvp(lambda x: fn(from_real(x, params)), (x,), (v,))[1]

        slopes = images_of_basis(slope, x)[:, 0].astype(trees.dtype(x))
        return fn(params), optax.tree.conj(from_real(ravel(x)[1](slopes), params))

    return jax.jit(forward)


def exact_push(fn: Callable, x: Any, mode: Mode) -> Linear | None:
    """v -> J v at a real pytree x, if JAX can work it out."""
    if has_forward_mode(fn, x, mode):
        if calls(fn, x, "remat", "checkpoint"):
            # Linearizing would keep all that `jax.checkpoint` asks not to keep.
            return lambda v: jax.jvp(fn, (x,), (v,))[1]
        return jax.linearize(fn, x)[1]

    def by_reversing_twice() -> Linear:
        y, pull = jax.vjp(fn, x)
        transposed = jax.vjp(pull, y)[1]  # `pull` is linear, so any point serves.
        return lambda v: transposed((v,))[0]

    return by_reversing_twice() if _can_batch(lambda v: by_reversing_twice()(v), x) else None


def push_by_differences(fn: Callable, x: Any) -> Linear:
    """v -> J v from two more values of the function, to about half the digits."""
    eps = float(jnp.finfo(trees.dtype(x)).eps)
    # A parameter at or near zero borrows its size from the largest.
    least = eps**0.25 * trees.positive_or(trees.largest(x), 1)
    sizes = jax.tree.map(lambda leaf: jnp.abs(leaf) + least, x)

    def push(v: Any) -> Any:
        length = eps**0.5 / trees.positive_or(trees.largest(trees.div(v, sizes)), 1)
        both = jax.lax.map(lambda t: fn(trees.add_scale(x, t, v)), jnp.stack([length, -length]))
        return jax.tree.map(lambda ends: (ends[0] - ends[1]) / (2 * length), both)

    return push


def push_forward(fn: Callable, x: Any, mode: Mode) -> Linear:
    """v -> J v at a real pytree x."""
    return exact_push(fn, x, mode) or push_by_differences(fn, x)


def pull_back(fn: Callable, x: Any, mode: Mode) -> tuple[Any, Linear]:
    """fn(x), and u -> Jᵀ u, on real pytrees."""
    if has_reverse_mode(fn, x, mode):
        y, pull = jax.vjp(fn, x)
        return y, lambda u: pull(u)[0]
    y, push = jax.linearize(fn, x)
    return y, lambda u: ravel(x)[1](images_of_basis(lambda v: trees.dot(push(v), u), x)[:, 0])
