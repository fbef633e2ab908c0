"""Types for NumPyro's messages and traces, and the ways in which we run a model to look at it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypedDict, TypeVar

import jax
from numpyro import handlers
from numpyro.distributions import Distribution

from probrec.data.model_data import ModelData

Params = dict[str, jax.Array]  # by name. A network's weights are a whole tree under one name
Values = dict[str, jax.Array]  # by site
ModelFunction = Callable[[ModelData], object]  # a model or a guide
Program = Callable[[], object]  # a model or a guide that has been given its arguments

Result = TypeVar("Result")


class PlateFrame(Protocol):
    name: str
    dim: int  # counted back from the end of the batch shape


class Message(TypedDict):
    """The keys that we read of a site. Only a sample site has them all."""

    type: str  # "sample", "param", "plate" or "deterministic"
    name: str
    fn: Distribution
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    value: Any  # an array, sparse counts or a tree of weights
    is_observed: bool
    scale: jax.Array | None
    cond_indep_stack: Sequence[PlateFrame]
    infer: Mapping[str, object]


Trace = dict[str, Message]


def is_latent(message: Message) -> bool:
    return message["type"] == "sample" and not message["is_observed"]


def values_of(trace: Trace, site_type: str) -> Values:
    return {name: message["value"] for name, message in trace.items() if message["type"] == site_type}


def freeze_params(function: ModelFunction, params: Params) -> ModelFunction:
    """The model or the guide with these parameters fixed, and hidden from the optimiser."""
    return handlers.block(handlers.substitute(function, params), hide=list(params))


def run_abstractly(function: Callable[[], Result]) -> Result:
    """Call a function on shapes alone, so that nothing is compiled. Its result must hold no traced array."""
    results: list[Result] = []
    jax.eval_shape(lambda: results.append(function()))
    return results[0]
