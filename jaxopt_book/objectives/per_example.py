"""Models declared one example at a time, and what treats them and whole models alike."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxopt_book.core.tracing import canonical, trace
from jaxopt_book.objectives.arguments import Data
from jaxopt_book.objectives.calling import call_user_function
from jaxopt_book.objectives.objective import pytree_of
from jaxopt_book.objectives.precision import check_32_bit_precision


@pytree_of("fn", "points")
@dataclasses.dataclass(frozen=True, eq=False)
class PerExample:
    """Residuals or outputs declared one example at a time, which makes their Jacobian cheap.

    Attributes:
        fn: `fn(params, point)` gives the residuals or outputs of one example.
        points: A pytree of arrays with one example a row, or a function that picks them from the
            objective's further arguments, such as `lambda batch: batch`.
    """

    fn: Callable[[Any, Any], Any]
    points: Any

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        return jax.vmap(self.fn, (None, 0))(params, self.points_in(Data(args, kwargs)))

    def points_in(self, data: Data) -> Any:
        return data.call(self.points) if callable(self.points) else self.points

    @property
    def data_readers(self) -> Sequence[Callable]:
        return (self.points,) if callable(self.points) else ()


def traced_model(fn: Callable, params: Any, data: Data) -> Callable:
    """A residual function or model of the parameters alone, as a program."""
    if not isinstance(fn, PerExample):
        return data.trace(fn, params)
    points = fn.points_in(data)
    check_32_bit_precision("points", points)
    points = jax.tree.map(canonical, points)
    point = jax.tree.map(lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype), points)
    return PerExample(
        trace(lambda *inputs: call_user_function(fn.fn, inputs, {}), params, point), points
    )


def model_of(fn: Callable, convert: Callable, has_aux: bool) -> Callable:
    """x -> the outputs at convert(x), without aux."""
    if isinstance(fn, PerExample):
        return PerExample(lambda x, point: fn.fn(convert(x), point), fn.points_in(Data.of()))
    return (lambda x: fn(convert(x))[0]) if has_aux else (lambda x: fn(convert(x)))
