"""How an array depends on a model's sites, read from the operations that made it.

The point is to spot a product of distinct sites and constants, such as `theta * exp(bias)`. For
independent sites its mean is that product at their means, and likewise its geometric mean. For anything
else, plugging in an expectation would be wrong.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from probrec.distributions.likelihoods import ARGUMENTS, FactorLikelihood
from probrec.distributions.traces import Message, Trace, Values
from probrec.inference.svi.distributions import GAMMA_PRIORS, unwrap


class Form(Enum):
    CONSTANT = auto()
    PRODUCT = auto()
    LOG_PRODUCT = auto()
    OTHER = auto()


# The operations that keep a form: with another operand of that form, and with a constant second operand.
_COMBINING = {("mul", Form.PRODUCT), ("add", Form.LOG_PRODUCT)}
_RESCALING = {("div", Form.PRODUCT), ("sub", Form.LOG_PRODUCT)}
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
    form: Form = Form.CONSTANT

    @property
    def is_product(self) -> bool:
        return self.form in (Form.CONSTANT, Form.PRODUCT)


Arguments = dict[str, Dependence]  # of one site's distribution


def sites_behind(arrays: Iterable[Dependence]) -> frozenset[str]:
    return frozenset(site for array in arrays for site in array.sites)


def find_dependence(
    run: Callable[[Values], Trace], draws: Values, forms: Mapping[str, Form]
) -> dict[str, Arguments]:
    """For each sample site of `run(draws)`, how its arguments depend on the draws.

    `forms` gives `PRODUCT` for a positive site, and `LOG_PRODUCT` for one whose exp may be a factor.
    The sites that it leaves out count as constants.
    """

    def arrays_by_site(draws: Values) -> dict[str, Values]:
        trace = run(draws)
        return {site: _arrays_of(message) for site, message in trace.items() if message["type"] == "sample"}

    traced, shapes = jax.make_jaxpr(arrays_by_site, return_shape=True)(draws)
    # JAX flattens a dict in the order of its keys.
    inputs = [Dependence(frozenset([site]), forms.get(site, Form.CONSTANT)) for site in sorted(draws)]
    outputs = _propagate(traced.jaxpr, inputs, frozenset(forms))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _arrays_of(message: Message) -> Values:
    """The arrays in a site's log density: by name if they may enter it linearly, and else by number."""
    distribution: dist.Distribution = unwrap(message["fn"])
    if isinstance(distribution, FactorLikelihood):
        names = list(ARGUMENTS)
        others = jax.tree.leaves(distribution.pair(jnp.ones(())))  # it shows what a custom family closes over
    elif type(distribution) in GAMMA_PRIORS:
        names = list(distribution.arg_constraints)
        others = []
    else:
        names = []
        others = jax.tree.leaves(distribution)
    others += jax.tree.leaves(message["scale"])
    if message["is_observed"]:
        others += jax.tree.leaves(message["value"])

    named = {name: getattr(distribution, name) for name in names}
    numbered = {str(number): array for number, array in enumerate(others)}
    return named | numbered


def _propagate(jaxpr: Jaxpr, inputs: list[Dependence], random_sites: frozenset[str]) -> list[Dependence]:
    """Interpret the operations on dependences in place of arrays."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Var | Literal) -> Dependence:
        if isinstance(variable, Literal) or variable not in known:
            return Dependence()
        return known[variable]

    for equation in jaxpr.eqns:
        operands = [read(variable) for variable in equation.invars]
        if equation.primitive.name == "jit":
            results = _propagate(equation.params["jaxpr"].jaxpr, operands, random_sites)
        else:
            result = Dependence(sites_behind(operands), _form_of(equation, operands, random_sites))
            results = [result] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _form_of(equation: JaxprEqn, operands: list[Dependence], random_sites: frozenset[str]) -> Form:
    """The form of one operation's result."""
    forms = [operand.form for operand in operands if operand.form is not Form.CONSTANT]
    if not forms:
        return Form.CONSTANT
    operation = equation.primitive.name
    form = forms[0]

    if (operation, form) in _COMBINING:
        left, right = operands
        repeated_sites = left.sites & right.sites & random_sites
        return Form.OTHER if repeated_sites or forms[-1] is not form else form

    only_first_varies = len(forms) == 1 and operands[0].form is form
    if not only_first_varies:
        return Form.OTHER
    if operation == "exp" and form is Form.LOG_PRODUCT:
        return Form.PRODUCT
    if operation in _REARRANGING or (operation, form) in _RESCALING or _casts_to_floats(equation):
        return form
    return Form.OTHER


def _casts_to_floats(equation: JaxprEqn) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and jnp.issubdtype(equation.params["new_dtype"], jnp.floating)
