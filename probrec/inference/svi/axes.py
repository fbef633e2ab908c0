"""Which axis of a site each axis of an array runs along, through one operation of a jaxpr."""

from typing import NamedTuple

from jax.extend.core import JaxprEqn

Shape = tuple[int, ...]


class Axis(NamedTuple):
    site_axis: int | None = None
    repeats: bool = False  # whether two places along it may depend on the same entry of the site


Axes = tuple[Axis, ...]

_KEEPING_RANK = {"concatenate", "dynamic_slice", "dynamic_update_slice", "pad", "rev", "slice", "split"}


def axes_of_site(ndim: int) -> Axes:
    return tuple(Axis(axis) for axis in range(ndim))


def moved_axes(equation: JaxprEqn, position: int, axes: Axes, shape: Shape) -> Axes:
    """The axes of a result of this `shape`, from those of the operand at `position`."""
    operation = equation.primitive.name
    params = equation.params
    old_shape = _shape_of(equation, position)
    if operation in _KEEPING_RANK and len(axes) == len(shape):
        return axes
    if operation == "transpose":
        return tuple(axes[old] for old in params["permutation"])
    if operation == "broadcast_in_dim":
        places = params["broadcast_dimensions"]
        kept = {new: axes[old] for old, new in enumerate(places) if old_shape[old] == shape[new]}
        return _placed(kept, shape)
    if operation in ("reshape", "squeeze"):
        return _reshaped(axes, old_shape, shape)
    if operation == "gather" and position == 0:
        numbers = params["dimension_numbers"]
        sliced = _without(axes, (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims))
        return _placed(dict(zip(numbers.offset_dims, sliced, strict=True)), shape)
    if operation == "dot_general":
        return _after_product(equation, position, axes, shape)
    if operation.startswith("reduce_") and "axes" in params:
        return _without(axes, params["axes"])
    if all(_broadcasts(_shape_of(equation, other), shape) for other in range(len(equation.invars))):
        return _placed({new: axes[new] for new, size in enumerate(old_shape) if size == shape[new]}, shape)
    return _placed({}, shape)


def summed_axes(equation: JaxprEqn, position: int, axes: Axes) -> frozenset[int]:
    """The site's axes along which this operation brings entries together."""
    operation = equation.primitive.name
    if operation == "dot_general":
        summed = equation.params["dimension_numbers"][0][position]
    elif operation.startswith("reduce_"):
        summed = equation.params.get("axes", ())
    else:
        summed = ()
    return frozenset(axes[axis].site_axis for axis in summed) - {None}  # type: ignore[return-value]


def merged_axes(first: Axes, second: Axes) -> Axes:
    """Of a result in which a site arrives by two ways."""
    labels = [
        one.site_axis if two.site_axis is None else two.site_axis
        for one, two in zip(first, second, strict=True)
    ]
    return tuple(Axis(label, repeats=True) for label in labels)


def _shape_of(equation: JaxprEqn, position: int) -> Shape:
    return tuple(getattr(equation.invars[position].aval, "shape", ()))


def _placed(kept: dict[int, Axis], shape: Shape) -> Axes:
    """Along any other axis the entries may repeat."""
    return tuple(kept.get(axis, Axis(repeats=size > 1)) for axis, size in enumerate(shape))


def _without(axes: Axes, dropped: Shape) -> Axes:
    return tuple(axis for number, axis in enumerate(axes) if number not in dropped)


def _broadcasts(old_shape: Shape, shape: Shape) -> bool:
    """As the operands of an entrywise operation do."""
    if len(old_shape) != len(shape):
        return not old_shape
    return all(old in (1, new) for old, new in zip(old_shape, shape, strict=True))


def _reshaped(axes: Axes, old_shape: Shape, shape: Shape) -> Axes:
    old_long = [axis for axis, size in enumerate(old_shape) if size != 1]
    new_long = [axis for axis, size in enumerate(shape) if size != 1]
    if [old_shape[axis] for axis in old_long] == [shape[axis] for axis in new_long]:
        return _placed({new: axes[old] for old, new in zip(old_long, new_long, strict=True)}, shape)
    repeats = any(axes[axis].repeats for axis in old_long)
    return (Axis(repeats=repeats),) * len(shape)


def _after_product(equation: JaxprEqn, position: int, axes: Axes, shape: Shape) -> Axes:
    """The result's axes are the batch's, the first operand's free ones, and then the second's."""
    contracting, batch = (numbers[position] for numbers in equation.params["dimension_numbers"])
    free = _without(axes, (*contracting, *batch))
    first_free = len(batch) if position == 0 else len(shape) - len(free)
    kept = {new: axes[old] for new, old in enumerate(batch)}
    return _placed(kept | dict(enumerate(free, first_free)), shape)
