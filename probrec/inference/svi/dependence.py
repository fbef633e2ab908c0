"""How an array depends on each of a model's sites, read from the operations that made it.

Each site is followed alone, with the others held still. If an array is linear in each of some independent
sites, its mean is its value at their means. If no coefficient is negative either, the log of its value at
their geometric means is a lower bound on its mean log. For anything else, plugging in would be wrong.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from probrec.inference.svi.axes import Axes, axes_of_site, merged_axes, moved_axes, summed_axes


class Form(Enum):
    """Of the entries that depend on x, which is the site or its exp. c is anything that does not."""

    SAME = auto()  # x
    SHIFTED = auto()  # x + c
    POWER = auto()  # c x^p
    LINEAR = auto()  # Σ c x + c
    OTHER = auto()


@dataclass(frozen=True)
class Use:
    """How one array depends on one site."""

    axes: Axes
    form: Form = Form.SAME
    power: float = 1.0
    is_exp: bool = False  # whether x is the site's exp
    is_signed: bool = False  # whether some c is known to be negative
    is_entrywise: bool = True  # whether each entry depends on one entry of the site at most
    summed_axes: frozenset[int] = frozenset()

    @property
    def is_linear(self) -> bool:
        return self.form is not Form.OTHER and self.power == 1

    def is_power(self, power: float) -> bool:
        return self.form in (Form.SAME, Form.POWER) and self.power == power


@dataclass(frozen=True)
class Dependence:
    uses: Mapping[str, Use] = field(default_factory=dict)  # by site
    literal: float | None = None  # its value, if it is one number that the model's code states

    @property
    def sites(self) -> frozenset[str]:
        return frozenset(self.uses)


Arguments = dict[str, Dependence]  # of one site's distribution

# These only move entries about. The number is how many operands hold entries, as the rest hold places.
_MOVING = {
    **dict.fromkeys(("broadcast_in_dim", "copy", "dynamic_slice", "gather", "reshape", "rev", "slice"), 1),
    **dict.fromkeys(("split", "squeeze", "tile", "transpose", "unstack"), 1),
    **dict.fromkeys(("dynamic_update_slice", "pad"), 2),
}
_JOINING = {"concatenate", "stack"}
_SUMMING = {"cumsum", "reduce_sum"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2.0}


def sites_behind(arrays: Iterable[Dependence]) -> frozenset[str]:
    return frozenset(site for array in arrays for site in array.uses)


def find_dependence(function: Callable[[Any], object], inputs: Mapping[str, object]) -> Any:
    """`function(inputs)`, with each array's dependence in its place. An input may be a tree of arrays."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(dict(inputs))
    starts = [
        Dependence({name: Use(axes_of_site(jnp.ndim(leaf)))})
        for name in sorted(inputs)  # JAX flattens a dict in the order of its keys
        for leaf in jax.tree.leaves(inputs[name])
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), _propagate(traced.jaxpr, starts))


def _propagate(jaxpr: Jaxpr, inputs: list[Dependence]) -> list[Dependence]:
    """Interpret the operations on dependences in place of arrays."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Var | Literal) -> Dependence:
        if isinstance(variable, Literal):
            return Dependence(literal=None if np.ndim(variable.val) else float(variable.val))
        return known.get(variable, Dependence())

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if equation.primitive.name == "jit":
            results = _propagate(equation.params["jaxpr"].jaxpr, operands)
        else:
            results = [
                _result(equation, operands, getattr(out.aval, "shape", ())) for out in equation.outvars
            ]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _result(equation: JaxprEqn, operands: list[Dependence], shape: tuple[int, ...]) -> Dependence:
    sites = sites_behind(operands)
    if not sites:
        keeps_value = equation.primitive.name == "broadcast_in_dim" or _casts_to_floats(equation)
        return operands[0] if keeps_value else Dependence()

    uses = {}
    for site in sites:
        ways = []
        for position, operand in enumerate(operands):
            if site in operand.uses:
                use = operand.uses[site]
                summed = use.summed_axes | summed_axes(equation, position, use.axes)
                use = replace(use, axes=moved_axes(equation, position, use.axes, shape), summed_axes=summed)
                ways.append(_after(equation, operands, position, use))
        uses[site] = reduce(lambda first, second: _together(equation, first, second), ways)
    return Dependence(uses)


def _after(equation: JaxprEqn, operands: list[Dependence], position: int, use: Use) -> Use:
    """The form of an operation's result, for a site that arrives through the operand at `position`."""
    operation = equation.primitive.name
    is_moved = position < _MOVING.get(operation, 0) or operation in _JOINING or _casts_to_floats(equation)
    if is_moved or (operation == "select_n" and position > 0):
        return use
    has_negative_literal = any((operand.literal or 0) < 0 for operand in operands)

    if operation in ("add", "sub") and use.is_linear:
        is_shifted = use.form in (Form.SAME, Form.SHIFTED) and (operation, position) != ("sub", 1)
        is_signed = use.is_signed or operation == "sub" or has_negative_literal
        return replace(use, form=Form.SHIFTED if is_shifted else Form.LINEAR, is_signed=is_signed)
    if operation in ("mul", "neg") or (operation, position) == ("div", 0):
        form = {Form.SAME: Form.POWER, Form.SHIFTED: Form.LINEAR}.get(use.form, use.form)
        return replace(use, form=form, is_signed=use.is_signed or operation == "neg" or has_negative_literal)
    if (operation in _SUMMING or operation == "dot_general") and use.is_linear:
        return replace(use, form=Form.LINEAR, is_entrywise=False)
    if operation == "exp" and use.form in (Form.SAME, Form.SHIFTED) and not use.is_exp:
        return replace(use, form=Form.POWER, is_exp=True, is_signed=False)

    exponent = _exponent(equation, operands, position)
    if exponent is not None and use.form in (Form.SAME, Form.POWER):
        return replace(use, form=Form.POWER, power=use.power * exponent)
    return replace(use, form=Form.OTHER)


def _exponent(equation: JaxprEqn, operands: list[Dependence], position: int) -> float | None:
    operation = equation.primitive.name
    if operation == "div":
        return -1.0
    if operation == "integer_pow":
        return float(equation.params["y"])
    if operation == "pow":
        return operands[1].literal if position == 0 else None
    return _POWERS.get(operation)


def _together(equation: JaxprEqn, first: Use, second: Use) -> Use:
    """For a site that arrives through two operands."""
    operation = equation.primitive.name
    is_sum = operation in ("add", "sub")
    is_side_by_side = operation in (*_JOINING, *_MOVING, "select_n")
    if first.is_exp != second.is_exp or not (is_sum or is_side_by_side):
        form = Form.OTHER
    elif is_side_by_side and (first.form, first.power) == (second.form, second.power):
        form = first.form
    else:
        form = Form.LINEAR if first.is_linear and second.is_linear else Form.OTHER
    return replace(
        first,
        form=form,
        axes=merged_axes(first.axes, second.axes),
        is_signed=first.is_signed or second.is_signed,
        is_entrywise=first.is_entrywise and second.is_entrywise and not is_sum,
        summed_axes=first.summed_axes | second.summed_axes,
    )


def _casts_to_floats(equation: JaxprEqn) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and jnp.issubdtype(equation.params["new_dtype"], jnp.floating)
