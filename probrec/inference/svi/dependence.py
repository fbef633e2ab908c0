"""How an array depends on a model's sites, read from the operations that made it.

The point is to spot a product of distinct sites and constants, such as `theta * exp(bias)`. For
independent sites its mean is that product at their means, and likewise its geometric mean. For anything
else, plugging in an expectation would be wrong.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

_REARRANGING = {
    "broadcast_in_dim",
    "copy",
    "dynamic_slice",
    "gather",
    "reshape",
    "slice",
    "squeeze",
    "transpose",
}


@dataclass(frozen=True)
class Dependence:
    sites: frozenset[str] = frozenset()
    form: str = "constant"  # or "product", "log" (the log of a product) or "other"

    @property
    def is_product(self) -> bool:
        return self.form in ("constant", "product")


def dependence(
    function: Callable[[dict[str, Any]], Any], values: dict[str, Any], forms: Mapping[str, str]
) -> Any:
    """A `Dependence` for each array that `function(values)` returns.

    `forms` gives "product" for a positive site, and "log" for one whose exp may be a factor. The sites
    that it leaves out count as constants.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(values)
    inputs = [Dependence(frozenset([name]), forms.get(name, "constant")) for name in sorted(values)]
    return jax.tree.unflatten(jax.tree.structure(shapes), _follow(traced.jaxpr, inputs, frozenset(forms)))


def _follow(jaxpr: Any, inputs: list[Dependence], factors: frozenset[str]) -> list[Dependence]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Any) -> Dependence:
        return Dependence() if isinstance(variable, Literal) else known.get(variable, Dependence())

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if equation.primitive.name in ("jit", "pjit"):
            results = _follow(equation.params["jaxpr"].jaxpr, operands, factors)
        else:
            sites = frozenset().union(*(operand.sites for operand in operands))
            results = [Dependence(sites, _form(equation, operands, factors))] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _form(equation: Any, operands: list[Dependence], factors: frozenset[str]) -> str:
    forms = [operand.form for operand in operands if operand.form != "constant"]
    if not forms:
        return "constant"
    name, form = equation.primitive.name, forms[0]
    if (name, form) in (("mul", "product"), ("add", "log")):
        distinct = not operands[0].sites & operands[1].sites & factors
        return form if distinct and forms[-1] == form else "other"
    if len(forms) > 1 or operands[0].form == "constant":
        return "other"
    if (name, form) == ("exp", "log"):
        return "product"
    to_floats = name == "convert_element_type" and jnp.issubdtype(equation.params["new_dtype"], jnp.floating)
    keeps = to_floats or name in _REARRANGING or (name, form) in (("div", "product"), ("sub", "log"))
    return form if keeps else "other"
