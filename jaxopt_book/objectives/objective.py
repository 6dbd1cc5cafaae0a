"""The plain objective, and the questions that every kind of objective answers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxopt_book.core.checks import check_choice
from jaxopt_book.core.dtypes import widen
from jaxopt_book.core.tracing import trace
from jaxopt_book.objectives.arguments import Data, named_by
from jaxopt_book.objectives.calling import call_user_function

Mode = Literal["auto", "forward", "reverse"]


def pytree_of(*children: str) -> Callable[[type], type]:
    """Make a dataclass a pytree of these fields, so that jit can take it once it is traced."""

    def register(kind: type) -> type:
        rest = [field.name for field in dataclasses.fields(kind) if field.name not in children]

        def flatten(node: Any) -> tuple[list, tuple]:
            return [getattr(node, n) for n in children], tuple(getattr(node, n) for n in rest)

        def unflatten(settings: tuple, parts: Any) -> Any:
            node: Any = object.__new__(kind)
            vars(node).update(zip([*children, *rest], [*parts, *settings]))
            return node

        jax.tree_util.register_pytree_node(kind, flatten, unflatten)
        return kind

    return register


class Structure:
    """What methods and drivers ask of an objective, whatever its kind.

    Attributes:
        mode: The modes of differentiation that may be used.
        residual_fns: Functions whose squares the loss sums. Empty if it is no such sum.
        model_fns: Functions in whose outputs the loss is convex. Empty if it shows none.
        output_loss: The loss of the list of those outputs. None for half their sum of squares.
        must_vanish: Whether only a point at which the residuals are zero counts as the answer.
    """

    mode: Mode
    must_vanish = False
    residual_fns: tuple[Callable, ...] = ()

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def traced(self, params: Any, data: Data) -> "Structure":
        """The objective of the parameters alone, as programs that hold the data."""
        raise NotImplementedError

    def of(self, convert: Callable[[Any], Any]) -> "Structure":
        """x -> the loss at convert(x), with its structure and without its aux."""
        raise NotImplementedError

    def plus_squares(self, fn: Callable[[Any], Any]) -> "Structure":
        """An objective without data or aux, plus half the sum of squares of `fn(params)`."""
        raise NotImplementedError

    @property
    def is_overridden(self) -> bool:
        """Whether a subclass computes another loss than the one that its parts describe."""
        kinds = type(self).__mro__
        describes = next(kind for kind in kinds if "traced" in vars(kind))
        return type(self).__call__ is not describes.__call__

    @property
    def data_readers(self) -> Sequence[Callable]:
        """The functions whose signatures say which keywords the objective takes."""
        return (self.__call__,) if self.is_overridden else self._parts()

    def _parts(self) -> Sequence[Callable]:
        raise NotImplementedError

    @property
    def returns_aux(self) -> bool:
        """Whether a traced objective returns (loss, aux)."""
        raise NotImplementedError

    @property
    def model_fns(self) -> tuple[Callable, ...]:
        return self.residual_fns

    @property
    def output_loss(self) -> Callable | None:
        return None


@pytree_of("fn")
@dataclasses.dataclass(frozen=True, eq=False)
class Objective(Structure):
    """A loss function with a choice of how to differentiate it. Bare functions need no wrapper.

    Attributes:
        fn: `(params, ...) -> loss`, or `(loss, aux)`.
        mode: "forward" or "reverse" uses that mode of differentiation alone. "auto" finds the
            modes that the function has by tracing them.

    Examples:
        >>> loss = jb.Objective(lambda x: (x - 3) ** 2, mode="forward")
        >>> print(f"{jb.minimize(loss, 0.0).params:.4f}")
        3.0000
    """

    fn: Callable
    mode: Mode = "auto"

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> Any:
        return call_user_function(self.fn, (params, *args), named_by(self.fn, kwargs))

    def traced(self, params: Any, data: Data) -> "Objective":
        def call(params: Any) -> Any:
            return self(params, *data.args, **data.kwargs)

        return Objective(trace(call, params, numbers=data.numbers), self.mode)

    def of(self, convert: Callable[[Any], Any]) -> "Objective":
        return Objective(lambda x: scalar_of(self.fn(convert(x))), self.mode)

    def plus_squares(self, fn: Callable[[Any], Any]) -> "Objective":
        return Objective(lambda x: plus_half_squares(self.fn(x), fn(x)), self.mode)

    def _parts(self) -> Sequence[Callable]:
        return (self.fn,)

    @property
    def returns_aux(self) -> bool:
        return is_pair(self.fn.result_shapes)  # type: ignore[attr-defined]


def as_objective(value_fn: Callable) -> Structure:
    """Any function as an objective. A subclass with a loss of its own counts as a plain one."""
    if not isinstance(value_fn, Structure):
        return Objective(value_fn)
    return Objective(value_fn, value_fn.mode) if value_fn.is_overridden else value_fn


def loss_alone(value_fn: Callable) -> Structure:
    """The objective without its aux."""
    return as_objective(value_fn).of(lambda params: params)


def check_mode(mode: Mode) -> None:
    check_choice("mode", mode, ("auto", "forward", "reverse"))


def half_sum_of_squares(residuals: Any) -> jax.Array:
    squares = [
        jnp.sum((r * r.conj()).real if jnp.iscomplexobj(r) else r**2)
        for r in jax.tree.leaves(widen(residuals))
    ]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.asarray(sum(squares) / 2)


def plus_half_squares(loss: jax.Array, residuals: Any) -> jax.Array:
    return loss + half_sum_of_squares(residuals).astype(loss.dtype)


def is_pair(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 2


def scalar_of(result: Any) -> jax.Array:
    """The loss in what an objective returned: a real scalar, or (that, aux)."""
    value = result[0] if is_pair(result) else result
    is_number = hasattr(value, "dtype") or isinstance(value, float)
    if not (
        is_number
        and jnp.shape(value) == ()
        and jnp.issubdtype(jnp.result_type(value), jnp.floating)
    ):
        got = (
            f"{value.dtype}{list(value.shape)}" if hasattr(value, "dtype") else type(value).__name__
        )
        raise TypeError(
            f"The objective must return a real floating-point scalar, but returned {got}. "
            "Sum or average it, or wrap residuals in LeastSquares."
        )
    return jnp.asarray(value)
