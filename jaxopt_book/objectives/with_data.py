"""A user's objective and data, checked and traced for a driver."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxopt_book.objectives.arguments import Data, named_by
from jaxopt_book.objectives.objective import Structure, as_objective


def traced_objective(
    value_fn: Callable, params: Any, args: Any, kwargs: Mapping[str, Any] | None
) -> Structure:
    """`value_fn(params, *args, **kwargs)` as a function of parameters like these."""
    data = Data.of(args, kwargs)
    if unknown := set(data.kwargs) - set(named_by(value_fn, data.kwargs)):
        raise TypeError(f"The objective takes no argument named {sorted(unknown)}.")
    return as_objective(value_fn).traced(params, data)
