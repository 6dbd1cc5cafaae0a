"""A convex loss of a model's outputs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxopt_book.objectives.arguments import Data
from jaxopt_book.objectives.objective import (
    Mode,
    Structure,
    check_mode,
    plus_half_squares,
    pytree_of,
    scalar_of,
)
from jaxopt_book.objectives.per_example import model_of, traced_model


@pytree_of("model_fn", "loss_fn")
@dataclasses.dataclass(frozen=True, eq=False)
class Composite(Structure):
    """`loss_fn(model_fn(params))`, as a callable from which Gauss-Newton curvature can be taken.

    Each function gets the keywords that it names, and the positional arguments if it takes them.

    Attributes:
        model_fn: `(params, ...) -> outputs`, or a `PerExample`.
        loss_fn: `(outputs, ...) -> scalar`, convex in the outputs.
        has_aux: `model_fn` returns (outputs, aux), and the objective (value, aux).
        mode: As for `Objective`.
    """

    model_fn: Callable
    loss_fn: Callable
    has_aux: bool = False
    mode: Mode = "auto"

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        data = Data(args, kwargs)
        outputs = data.call(self.model_fn, params)
        if self.has_aux:
            return data.call(self.loss_fn, outputs[0]), outputs[1]
        return data.call(self.loss_fn, outputs)

    def traced(self, params: Any, data: Data) -> "Composite":
        model = traced_model(self.model_fn, params, data)
        outputs = jax.eval_shape(model_of(model, lambda params: params, self.has_aux), params)
        loss = data.trace(self.loss_fn, outputs)
        return Composite(model, loss, self.has_aux, self.mode)

    def of(self, convert: Callable[[Any], Any]) -> "Composite":
        model = model_of(self.model_fn, convert, self.has_aux)
        return Composite(model, lambda outputs: scalar_of(self.loss_fn(outputs)), mode=self.mode)

    def plus_squares(self, fn: Callable[[Any], Any]) -> "Composite":
        return Composite(
            lambda x: (self.model_fn(x), fn(x)),
            lambda outputs: plus_half_squares(self.loss_fn(outputs[0]), outputs[1]),
            mode=self.mode,
        )

    @property
    def returns_aux(self) -> bool:
        return self.has_aux

    def _parts(self) -> Sequence[Callable]:
        return self.model_fn, self.loss_fn

    @property
    def model_fns(self) -> tuple[Callable, ...]:
        return (self.model_fn,)

    @property
    def output_loss(self) -> Callable:
        return lambda outputs: self.loss_fn(*outputs)
