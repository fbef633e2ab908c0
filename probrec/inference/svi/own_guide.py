"""A guide of the user's own: its forms, its parameters, and whether it is amortised."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.autoguide import AutoGuide

from probrec.data.model_data import ModelData
from probrec.distributions.traces import ModelFunction, Params, Trace, run_abstractly, values_of
from probrec.errors import InputError, NumericalError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.dependence import find_dependence, sites_behind
from probrec.inference.svi.guide import AutoConjugate
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.site_arrays import arrays_by_site
from probrec.serving.posterior import Posterior


def is_function(guide: object) -> bool:
    """Whether it is written by hand, and so no autoguide or class of one."""
    return callable(guide) and not (inspect.isclass(guide) or isinstance(guide, AutoGuide | AutoConjugate))


def guide_for(guide: Callable[..., object], model: ModelFunction, data: ModelData) -> ModelFunction:
    """An autoguide keeps the sizes of the data that it sees first, so each size gets one of its own."""
    if not callable(guide):
        raise InputError(
            f"The guide must be an autoguide, its class or a function of the data, not {guide!r}."
        )
    if is_function(guide):
        return guide
    if inspect.isclass(guide):
        function: ModelFunction = guide(model)  # type: ignore[call-arg, assignment]
    elif isinstance(guide, AutoGuide):
        function = _unused_copy(guide)
    else:
        function = AutoConjugate(model)
    handlers.seed(function, 0)(data)  # it also keeps the arrays of its first call, which must be no tracers
    return function


def _unused_copy(guide: AutoGuide) -> AutoGuide:
    """With its settings, and with nothing in common that its first call would fill in."""
    fresh = copy.copy(guide)
    vars(fresh).update({name: copy.copy(value) for name, value in vars(guide).items() if type(value) is dict})
    fresh.prototype_trace = None
    return fresh


def param_shapes(guide: ModelFunction, data: ModelData) -> Params:
    def shapes() -> Params:
        params = values_of(_trace(guide, data), "param")
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), float), params)

    return run_abstractly(shapes)


def is_amortised(guide: ModelFunction, data: ModelData) -> bool:
    """Whether it works out some site's distribution from the counts or the side data."""

    def arrays_at(inputs: dict[str, ModelData]) -> object:
        return arrays_by_site(_trace(guide, inputs["data"]))

    if not is_function(guide):
        return False
    dependences = find_dependence(arrays_at, {"data": replace(data, batch_rows=None)})
    return bool(sites_behind(jax.tree.leaves(dependences)))


def posterior_of(analysis: ModelAnalysis, guide: ModelFunction, params: Params) -> Posterior:
    """From the parameters that NumPyro's `SVI` has found for this model and guide."""
    if not callable(guide) or inspect.isclass(guide) or not isinstance(params, Mapping):
        raise InputError("Give the guide that SVI was run with, and the params of its result.")
    guide_shapes = param_shapes(guide, analysis.data)
    for name, shapes in (analysis.weight_shapes | guide_shapes).items():
        if name not in params:
            raise InputError(f"The params lack {name!r}. Give those of this model and this guide.")
        if [np.shape(x) for x in jax.tree.leaves(params[name])] != [x.shape for x in jax.tree.leaves(shapes)]:
            raise InputError(
                f"The parameter {name!r} does not fit this data. Give the data that SVI was run on."
            )
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(params[name])):
            raise NumericalError(f"The parameter {name!r} is NaN or infinite.")
    saved_weights = list(guide_shapes) if is_function(guide) else []
    builder = PosteriorBuilder(analysis, guide, saved_weights, is_amortised(guide, analysis.data))
    return builder.posterior(dict(params), jnp.uint32(0), analysis.data)


def _trace(guide: ModelFunction, data: ModelData) -> Trace:
    return handlers.trace(handlers.seed(guide, 0)).get_trace(data)
