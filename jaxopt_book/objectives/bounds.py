"""From the `bounds` and `l1` that a user writes to a checked `FeasibleSet`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt_book.core.tracing import has_tracers
from jaxopt_book.objectives.feasible import FeasibleSet


def feasible_set(params: Any, bounds: Any, l1: Any) -> FeasibleSet | None:
    """None if there are neither bounds nor a penalty."""
    if bounds is None and l1 is None:
        return None
    for path, leaf in jax.tree.leaves_with_path(params):
        if jnp.iscomplexobj(leaf):
            raise TypeError(
                f"{_name(path)} is complex, but bounds and l1 need real parameters. "
                "Split it into its real and imaginary parts."
            )
    low, high = _sides(bounds)
    lower = _spread("The lower bound", low, -np.inf, params)
    upper = _spread("The upper bound", high, np.inf, params)
    _check("The lower bound of {} is NaN or +inf", lambda a: a < np.inf, lower)
    _check("The upper bound of {} is NaN or -inf", lambda a: a > -np.inf, upper)
    _check("The lower bound of {} is above its upper bound", np.less_equal, lower, upper)
    if l1 is not None:
        l1 = _spread("l1", l1, 0.0, params)
        _check("l1 for {} is not finite and at least 0", lambda a: (a >= 0) & (a < np.inf), l1)
    return FeasibleSet(lower, upper, l1)


def _sides(bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return None, None
    if hasattr(bounds, "lb"):  # SciPy's Bounds, which keeps a number as an array of one entry.
        lower, upper = (np.squeeze(a) if np.size(a) == 1 else a for a in (bounds.lb, bounds.ub))
        return lower, upper
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise TypeError(
            "bounds must be a tuple (lower, upper), each a number or shaped like the parameters. "
            "For a list with a (low, high) for each parameter, pass tuple(map(list, zip(*list)))."
        )
    if _could_be_pairs(bounds):
        (a, b), (c, d) = bounds
        raise ValueError(
            f"bounds={bounds} is ambiguous. As a tuple (lower, upper), it puts the first parameter "
            f"in [{a}, {c}] and the second in [{b}, {d}]. As SciPy's (low, high) pairs, it puts "
            f"them in [{a}, {b}] and [{c}, {d}]. Pass two arrays, bounds=(np.array(lower), "
            "np.array(upper)); two dicts by name or index, bounds=({name: low}, {name: high}); "
            "or scipy.optimize.Bounds(lower, upper)."
        )
    return bounds[0], bounds[1]


def _could_be_pairs(bounds: Sequence) -> bool:
    """Whether two sequences of two numbers are also a valid (low, high) for each of two parameters.

    A tuple of lists is SciPy's notation for (lower, upper). There, equal numbers such as [0, 0]
    do not count as a pair that fixes a parameter.
    """
    is_scipy_notation = type(bounds) is tuple and all(type(side) is list for side in bounds)

    def is_pair(side: Any) -> bool:
        if type(side) not in (tuple, list) or len(side) != 2:
            return False
        if not all(end is None or np.isscalar(end) for end in side):
            return False
        low, high = -np.inf if side[0] is None else side[0], np.inf if side[1] is None else side[1]
        return low < high if is_scipy_notation else low <= high

    return all(map(is_pair, bounds))


def _name(path: tuple) -> str:
    return f"params{jax.tree_util.keystr(path)}"


def _children(node: Any) -> dict[str, tuple[Any, Any]]:
    """By the name of each child, its key and itself."""
    found = jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node)
    return {jax.tree_util.keystr(keys, simple=True): (keys[0], child) for keys, child in found}


def _spread(what: str, given: Any, default: float, params: Any, path: tuple = ()) -> Any:
    """A tree like the parameters. None, or a name that a dict leaves out, stands for `default`."""
    if params is not None and jax.tree_util.all_leaves([params]):
        return _for_leaf(what, given, default, params, path)
    if not (children := _children(params)):
        return params
    if isinstance(params, Mapping) and _is_ordered(given, params):
        example = ", ".join(f"{key!r}: ..." for key in params)
        raise ValueError(
            f"{what} is a sequence, but {_name(path)} is a dict, whose entries JAX reorders. "
            f"Give it by name, as {{{example}}}."
        )
    if isinstance(params, list | tuple) and np.shape(jax.tree.leaves(params)[0]) == ():
        given = list(given) if getattr(given, "ndim", 0) == 1 else given
    if given is None or jax.tree_util.all_leaves([given]):
        parts = dict.fromkeys(children, given)
    else:
        parts = {name: child for name, (_, child) in _children(given).items()}
        is_sequence = isinstance(given, list | tuple) and len(given) == len(children)
        if is_sequence and set(parts) != set(children) and not isinstance(params, Mapping):
            parts = dict(zip(children, given))
        if set(parts) - set(children) or not (
            isinstance(given, Mapping) or len(parts) == len(children)
        ):
            raise ValueError(
                f"{what} does not match {_name(path)}: it has entries {list(parts)}, and the "
                f"parameters have {list(children)}."
            )
    spread = [
        _spread(what, parts.get(name), default, child, (*path, key))
        for name, (key, child) in children.items()
    ]
    structure = jax.tree.structure(params, is_leaf=lambda other: other is not params)
    return jax.tree.unflatten(structure, spread)


def _is_ordered(given: Any, params: Any) -> bool:
    """Whether `given` could only be matched with the entries of `params` by position."""
    if hasattr(given, "ndim"):
        return given.ndim > 0 and any(np.ndim(leaf) == 0 for leaf in jax.tree.leaves(params))
    return isinstance(given, list | tuple) and not hasattr(given, "_fields")


def _for_leaf(what: str, given: Any, default: float, leaf: Any, path: tuple) -> Any:
    given = jax.tree.map(lambda a: default if a is None else a, given, is_leaf=lambda a: a is None)
    arrays: Any = jnp if has_tracers(given) else np
    try:
        with np.errstate(over="ignore"):  # Too large for the dtype is as good as infinite.
            array = arrays.asarray(given, jnp.result_type(leaf))
        return arrays.broadcast_to(array, np.shape(leaf))
    except (ValueError, TypeError):
        shown = f"shape {given.shape}" if hasattr(given, "shape") else repr(given)
        raise ValueError(
            f"{what} of {_name(path)} must be a number or fit its shape {np.shape(leaf)}, "
            f"but got {shown}."
        ) from None


def _check(fault: str, holds: Callable[..., Any], *trees: Any) -> None:
    def check(path: tuple, *leaves: Any) -> None:
        if not has_tracers(leaves) and (wrong := ~np.asarray(holds(*leaves))).any():
            where = tuple(np.argwhere(wrong)[0].tolist())
            values = " and ".join(f"{float(leaf[where]):g}" for leaf in leaves)
            entry = str(list(where)) if where else ""
            raise ValueError(f"{fault.format(_name(path) + entry)}: got {values}.")

    with np.errstate(invalid="ignore"):
        jax.tree.map_with_path(check, *trees)
