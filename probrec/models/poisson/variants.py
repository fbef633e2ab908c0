"""Models of your own: a built-in one with other priors, or any NumPyro function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import jax
from numpyro import handlers
from numpyro.distributions import Distribution
from numpyro.infer import init_to_uniform
from numpyro.primitives import Messenger

from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import FactorLikelihood
from probrec.errors import InputError, check_choice
from probrec.models.base import Model
from probrec.models.factors import Data
from probrec.models.poisson.base import CountModel
from probrec.serving.training import Settings

# A distribution, or a function that makes one from the values of the sites before it.
Prior: TypeAlias = Distribution | Callable[[dict[str, Any]], Distribution]
Declaration = Callable[[Data], object]
ModelLike = Model | Declaration  # what `fit` takes


@dataclass(frozen=True)
class Variant(CountModel):
    """A NumPyro function of the data, which observes `data.counts` with `PoissonFactorization`."""

    name = "variant"

    function: Declaration

    def __call__(self, data: Data) -> None:
        self.function(data)

    def keeps_counts(self, data: Interactions) -> bool:
        kinds: set[str] = set()

        def look() -> None:
            model = handlers.substitute(handlers.seed(self.function, 0), substitute_fn=init_to_uniform)
            sites = handlers.trace(model).get_trace(observed).values()
            kinds.update(site["fn"].kind for site in sites if isinstance(site.get("fn"), FactorLikelihood))

        observed = data.for_model(data.counts)
        jax.eval_shape(look)
        return "negative-binomial" in kinds

    def settings(self) -> dict[str, Any]:
        return {"function": getattr(self.function, "__name__", type(self.function).__name__)}

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        return given


def as_model(given: ModelLike) -> Model:
    """A NumPyro function with no engines of its own is a variant."""
    if inspect.isclass(given) or not (isinstance(given, Model) or callable(given)):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {given!r}.")
    if isinstance(given, Model) and (given.engines or not callable(given)):
        return given
    return Variant(given)


@dataclass(frozen=True)
class WithPriors(CountModel):
    """A built-in model with some of its priors replaced."""

    name = "variant"

    base: Any
    priors: Mapping[str, Prior]

    def __post_init__(self) -> None:
        for site, prior in self.priors.items():
            check_choice("site", site, self.base.latent_sites)
            if not callable(prior):
                raise InputError(f"The prior of {site} must be a NumPyro distribution, not {prior!r}.")

    def __call__(self, data: Data) -> None:
        with _ReplacePriors(self.priors):
            self.base(data)

    def with_priors(self, **priors: Prior) -> Self:
        return replace(self, priors={**self.priors, **priors})

    def resolve(self, data: Data) -> Self:
        return replace(self, base=self.base.resolve(data))

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, base=self.base.with_settings(**settings))

    def keeps_counts(self, data: Interactions) -> bool:
        return self.base.keeps_counts(data)

    def encode(self, data: Interactions) -> Any:
        return self.base.encode(data)

    def settings(self) -> dict[str, Any]:
        return {"base": self.base.name, **self.base.settings(), "priors": list(self.priors)}

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        if given is None:
            return None
        base_settings = {name: settings[name] for name in given.base.settings()}
        return replace(given, base=given.base.restore(base_settings, given.base))


class _ReplacePriors(Messenger):
    def __init__(self, priors: Mapping[str, Prior]) -> None:
        super().__init__()
        self.priors = priors
        self.values: dict[str, Any] = {}

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] != "sample" or message["name"] not in self.priors:
            return
        old, new = message["fn"], self.priors[message["name"]]
        new = new if isinstance(new, Distribution) else new(self.values)
        try:
            expanded = new.expand(old.shape()[: len(old.shape()) - new.event_dim])
            message["fn"] = expanded.to_event(old.event_dim - new.event_dim)
        except ValueError:
            message["fn"] = new
        if message["fn"].shape() != old.shape():
            raise InputError(f"A prior of shape {new.shape()} does not fit {message['name']}, {old.shape()}.")

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample":
            self.values[message["name"]] = message["value"]
