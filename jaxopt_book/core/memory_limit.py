"""Refuse a problem before it takes the machine's memory."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from jaxopt_book.core import trees
from jaxopt_book.core.checks import check_non_negative, check_static

DEFAULT_GB = 4.0
_COPIES = 5  # The matrix, its factor or successor, and workspace.


def dense_gb(x: Any, rows: int | None = None) -> float:
    """The memory for a dense method's matrices: a column a parameter, and square by default."""
    columns = trees.size(x)
    return _COPIES * (rows or columns) * columns * trees.dtype(x).itemsize / 1e9


def _checked(limit_gb: float | None) -> float:
    limit_gb = DEFAULT_GB if limit_gb is None else limit_gb
    check_static(memory_limit_gb=limit_gb)
    check_non_negative(memory_limit_gb=limit_gb)
    return limit_gb


def fits(x: Any, limit_gb: float | None, rows: int | None = None) -> bool:
    """Whether one problem's matrices are within the limit."""
    return bool(dense_gb(x, rows) <= _checked(limit_gb))


def check_fits(x: Any, limit_gb: float | None, instead: str, rows: int | None = None) -> None:
    """Check that a dense method fits the limit, in all the lanes of any vmap that reaches x."""
    columns = trees.size(x)
    check_memory(
        x,
        dense_gb(x, rows),
        _checked(limit_gb),
        f"With {columns:,} parameters, this method's {rows or columns:,} x {columns:,} matrices",
        f"Use {instead}, which forms no matrix, or raise memory_limit_gb.",
    )


def check_memory(per_lane: Any, gb: float, limit_gb: float, subject: str, remedy: str) -> None:
    """Check `gb` times the number of vmap lanes in which the tree `per_lane` differs."""

    def check(lanes: int) -> None:
        if lanes * gb > limit_gb:
            batch = f" in {lanes:,} lanes of vmap" if lanes > 1 else ""
            fewer = " Or take fewer at a time, with jax.lax.map and its batch_size." * (lanes > 1)
            raise ValueError(
                f"{subject} need about {lanes * gb:,.1f} GB of memory{batch}, and the limit is "
                f"{limit_gb:g} GB. {remedy}{fewer}"
            )

    _count_lanes(check, jax.lax.stop_gradient(per_lane), 1)


def _count_lanes(report: Callable[[int], None], tree: Any, lanes: int) -> None:
    """Report now, and again for each vmap, which may come long after this has been traced."""
    report(lanes)
    marker = custom_vmap(lambda tree: ())

    @marker.def_vmap
    def _(size: int, _is_batched: Any, tree: Any) -> tuple[tuple, tuple]:
        _count_lanes(report, tree, lanes * size)
        return (), ()

    marker(tree)
