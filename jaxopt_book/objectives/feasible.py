"""Bounds and an L1 penalty, and the smooth problem that they leave around one point.

While no parameter changes its sign, an L1 penalty is linear. So at each point it is one more
bound, at zero, and a slope, and all that follows needs to know only of bounds.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt_book.core import trees
from jaxopt_book.core.coordinates import to_real
from jaxopt_book.objectives.objective import Mode, Objective, Structure, pytree_of

_each = jax.tree.map


class FeasibleSet(NamedTuple):
    """Three trees like the parameters. `l1` is None if there is no penalty."""

    lower: Any
    upper: Any
    l1: Any

    def nearest(self, x: Any) -> Any:
        """NaN where traced bounds, which could not be checked, are crossed or NaN."""
        return _each(
            lambda x, low, high: jnp.where(low <= high, _clipped(x, low, high), jnp.nan),
            x,
            self.lower,
            self.upper,
        )

    def penalized(self, value: jax.Array, x: Any) -> jax.Array:
        if self.l1 is None:
            return value
        return value + _dot(self.l1, _each(jnp.abs, x)).astype(value.dtype)

    def beside(self, trained: Any, x: Any) -> Any:
        """An average or look-back of the trained point, which shares its bounds and zeros."""
        rests = _each(lambda a, low, high: (a <= low) | (a >= high), trained, *self[:2])
        if self.l1 is not None:
            rests = _each(lambda r, a, l1: r | ((a == 0) & (l1 > 0)), rests, trained, self.l1)
        return _each(jnp.where, rests, trained, self.nearest(x))

    def active(self, x: Any) -> Any:
        """-1 at a lower bound, 1 at an upper one, and 0 between."""
        return _each(
            lambda x, low, high: jnp.where(x <= low, -1, (x >= high).astype(jnp.int32)),
            x,
            *self[:2],
        )

    def face(self, x: Any, grad: Any) -> "Face":
        """The set as it is seen from x, where the smooth loss has this gradient."""
        lower, upper, slopes = self.lower, self.upper, None
        if self.l1 is not None:
            slopes = trees.mul(self.l1, _each(_side_of_zero, x, grad))
            lower = _each(lambda low, s: jnp.where((s > 0) & (low < 0), 0, low), lower, slopes)
            upper = _each(lambda high, s: jnp.where((s < 0) & (high > 0), 0, high), upper, slopes)
            grad = trees.add(grad, slopes)
        pushes = _each(_pushes_outward, x, jax.lax.stop_gradient(grad), lower, upper)
        free = _each(lambda out, low, high: ~out & (low != high), pushes, lower, upper)
        return Face(lower, upper, slopes, free, grad)


class Face(NamedTuple):
    """A box on which the whole loss is smooth, and the parameters that are free to move in it.

    Attributes:
        lower: The bounds, with zero among them for a penalized parameter.
        upper: Likewise.
        slopes: The penalty's gradient in the box. None if there is no penalty.
        free: False where a parameter is fixed, or rests on a bound that its gradient pushes at.
        grad: The gradient of loss and penalty at the point.
    """

    lower: Any
    upper: Any
    slopes: Any
    free: Any
    grad: Any

    @property
    def residual(self) -> Any:
        """The gradient in the free parameters. It is zero exactly where the point is stationary."""
        return only(self.free, self.grad)

    @property
    def anchors(self) -> Any:
        """The bounds on which the parameters that are not free rest."""
        return _each(lambda g, low, high: jnp.where(g > 0, low, high), self.grad, *self[:2])

    def with_slopes(self, grad: Any) -> Any:
        return grad if self.slopes is None else trees.add(grad, self.slopes)

    def penalized(self, value: jax.Array, x: Any) -> jax.Array:
        return value if self.slopes is None else value + _dot(self.slopes, x).astype(value.dtype)

    def inside(self, x: Any) -> Any:
        """The nearest point of the box, with the derivative of x itself.

        So finite differences and probes of rounding may stray, and the objective never sees it.
        """
        fixed, lower, upper = jax.lax.stop_gradient((x, self.lower, self.upper))
        return trees.add(_each(_clipped, fixed, lower, upper), trees.sub(x, fixed))

    def on_face(self, x: Any) -> Any:
        """The nearest point at which only the free parameters have moved."""
        return _each(jnp.where, self.free, _each(_clipped, x, *self[:2]), self.anchors)

    def landing(self, x: Any, step: Any) -> Any:
        """x + step within the box. A step that misses a bound by its own rounding ends on it."""

        def land(x: jax.Array, step: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
            end, slack = x + step.astype(x.dtype), 2 * jnp.finfo(x.dtype).eps * jnp.abs(step)
            end = jnp.where((step < 0) & (end - low <= slack.astype(x.dtype)), low, end)
            return jnp.where((step > 0) & (high - end <= slack.astype(x.dtype)), high, end)

        return _each(land, x, step, self.lower, self.upper)

    def reach(self, x: Any, step: Any) -> Any:
        """For each parameter, the multiple of the step at which it meets a bound."""

        def reach(x: jax.Array, step: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
            room = jnp.where(step > 0, high - x, x - low)
            return jnp.where(step == 0, jnp.inf, room / jnp.where(step == 0, 1, jnp.abs(step)))

        return _each(reach, x, step, self.lower, self.upper)

    def pushes_inward(self, x: Any, grad: Any) -> Any:
        """Where a parameter is not free, but would be if this were the gradient."""
        return _each(
            lambda free, x, g, low, high: ~free & (((g < 0) & (x < high)) | ((g > 0) & (x > low))),
            self.free,
            x,
            grad,
            self.lower,
            self.upper,
        )

    def tamed(self, x: Any, grad: Any) -> Any:
        """The gradient, made finite where it holds a parameter on a bound, as sqrt's does at 0."""

        def tame(x: jax.Array, g: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
            is_held = _pushes_outward(x, g, low, high) | (low == high)
            slight = jnp.where(g < 0, -1, 1).astype(g.dtype) * jnp.finfo(g.dtype).tiny
            return jnp.where(is_held & ~jnp.isfinite(g), slight, g)

        return _each(tame, x, grad, self.lower, self.upper)


@pytree_of("objective", "face")
@dataclasses.dataclass(frozen=True, eq=False)
class OnFace:
    """A traced objective as a smooth one without bounds, which has the same minimum.

    The loss sees each parameter that is not free at its bound, and a spring holds it there. That
    keeps the Hessian regular, and carries a derivative in the bound into the solution.
    """

    objective: Structure
    face: Face

    @property
    def mode(self) -> Mode:
        return self.objective.mode

    def of(self, convert: Callable[[Any], Any]) -> Structure:
        face = self.face

        def placed(x: Any) -> Any:
            return _each(jnp.where, face.free, face.inside(convert(x)), face.anchors)

        def springs(x: Any) -> Any:
            stretch = _each(
                lambda free, a, b: jnp.where(free, 0, a - b), face.free, convert(x), face.anchors
            )
            sizes = _each(trees.power_of_two, jax.lax.stop_gradient(face.anchors))
            return trees.div(stretch, sizes)

        smooth = self.objective.of(placed).plus_squares(springs)
        if face.slopes is None:
            return smooth
        return Objective(lambda x: face.penalized(smooth(x), placed(x)), self.mode)


def only(flags: Any, tree: Any) -> Any:
    """The tree with zeros where the flags are not set."""
    return _each(lambda flag, leaf: jnp.where(flag, leaf, 0), flags, tree)


def anywhere(flags: Any) -> jax.Array:
    return trees.largest(_each(lambda flag: flag.astype(jnp.float32), flags)) > 0


def first_bound(reach: Any) -> jax.Array:
    """The least `Face.reach` of a parameter that can move at all. Infinite if there is none."""
    return 1 / trees.largest(_each(lambda reach: jnp.where(reach > 0, 1 / reach, 0), reach))


def _clipped(x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Unlike `jnp.clip`, it has the whole derivative of x on a bound, and not half of it."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def _side_of_zero(x: jax.Array, grad: jax.Array) -> jax.Array:
    """The parameter's sign. From zero, it could only leave downhill."""
    return jnp.where((x < 0) | ((x == 0) & (grad > 0)), -1, 1)


def _pushes_outward(x: jax.Array, grad: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    return ((x <= low) & (grad > 0)) | ((x >= high) & (grad < 0))


def _dot(a: Any, b: Any) -> jax.Array:
    return trees.dot(*to_real((a, b)))
