"""Models of your own: a built-in one with other priors, or any NumPyro function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import jax
import numpy as np
import scipy.sparse as sp
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from probrec.data.interactions import Interactions
from probrec.distributions.base import FactorLikelihood
from probrec.distributions.counts import COUNT_LIKELIHOODS, NegativeBinomialFactorization
from probrec.distributions.traces import Message, run_abstractly
from probrec.errors import InputError, check_choice
from probrec.inference.svi.guide import trace_at
from probrec.models.base import Model, label
from probrec.models.declared.base import DeclaredModel, SomeEngine
from probrec.models.factors import Data
from probrec.serving.posterior import Posterior
from probrec.serving.results import WordSite
from probrec.serving.training import Settings
from probrec.sparse.counts import SparseCounts

# A distribution, or a function that makes one from the values of the sites before it.
Prior: TypeAlias = Distribution | Callable[[dict[str, jax.Array]], Distribution]
Declaration = Callable[[Data], object]
ModelLike = Model | Declaration  # what `fit` takes


@dataclass(frozen=True)
class Variant(DeclaredModel):
    """A NumPyro function of the data, which observes `data.counts` with a factorization."""

    name = "variant"

    function: Declaration
    likelihood: "Outline | None" = None  # known once it has met some data

    def __call__(self, data: Data) -> None:
        self.function(data)

    def suited_to(self, data: Interactions) -> Self:
        return replace(self, likelihood=_outline(self.function, data))

    @property
    def predicts_ratings(self) -> bool:
        return self.likelihood is not None and self.likelihood.is_observed_only

    def keeps_counts(self, data: Interactions) -> bool:
        return self.likelihood is not None and self.likelihood.kind == NegativeBinomialFactorization.kind

    def default_chains(self, data: Interactions) -> int:
        """Chains of signed factors differ little, and a custom likelihood's steps are dear."""
        has_closed_form = self.likelihood is None or self.likelihood.kind in COUNT_LIKELIHOODS
        return super().default_chains(data) if has_closed_form else 1

    def settings(self) -> Settings:
        return {"function": label(self.function)}

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        return given


def as_model(given: ModelLike) -> Model:
    """A NumPyro function with no engines of its own is a variant."""
    if isinstance(given, Model) and (given.engines or not callable(given)):
        return given
    if inspect.isclass(given) or not callable(given):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {given!r}.")
    return Variant(given)


class Outline(NamedTuple):
    kind: str
    is_observed_only: bool


def _outline(function: Declaration, data: Interactions) -> Outline | None:
    """Of the likelihood of the users' rows. The model is only traced, on counts that are left empty."""
    blank = SparseCounts.from_scipy(sp.csr_array((data.n_users, data.n_items), dtype=np.float32))
    model_data = replace(data.for_model(blank), value_summary=data.value_summary)

    def find() -> Outline | None:
        trace = trace_at(lambda: function(model_data), {})
        sites = [site for site in trace.values() if isinstance(site.get("fn"), FactorLikelihood)]
        periods = [value[-1] for value in model_data.side.values() if isinstance(value, list)]
        of_rows = [site for counts in (blank, *periods) for site in sites if site["value"] is counts]
        likelihoods = [site["fn"] for site in (*of_rows, *sites)]
        return Outline(likelihoods[0].kind, likelihoods[0].is_observed_only) if likelihoods else None

    return run_abstractly(find)


@dataclass(frozen=True)
class WithPriors(DeclaredModel):
    """A built-in model with some of its priors replaced."""

    name = "variant"

    base: DeclaredModel
    priors: Mapping[str, Prior]  # by site

    def __call__(self, data: Data) -> None:
        with _ReplacePriors(self.priors):
            self.base(data)

    def with_priors(self, **priors: Prior) -> Self:
        return replace(self, priors={**self.priors, **priors})

    def svi_start(self, data: Interactions) -> SomeEngine | None:
        return self.base.variant_start(data)

    def word_site(self, posterior: Posterior) -> WordSite | None:
        return self.base.word_site(posterior)

    def keeps_counts(self, data: Interactions) -> bool:
        return self.base.keeps_counts(data)

    @property
    def predicts_ratings(self) -> bool:
        return self.base.predicts_ratings

    def default_chains(self, data: Interactions) -> int:
        return self.base.default_chains(data)

    # Its settings are its base's

    def resolve(self, data: Data) -> Self:
        return replace(self, base=self.base.resolve(data))

    def with_settings(self, **settings: object) -> Self:
        return replace(self, base=self.base.with_settings(**settings))

    def settings(self) -> Settings:
        return {"base": self.base.name, **self.base.settings(), "priors": list(self.priors)}

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        if given is None:
            return None
        base_settings = {name: settings[name] for name in given.base.settings()}
        base = given.base.restore(base_settings, given.base)
        return None if base is None else replace(given, base=base)

    def __post_init__(self) -> None:
        for site, prior in self.priors.items():
            check_choice("site", site, self.base.latent_sites)
            if not callable(prior):
                raise InputError(f"The prior of {site} must be a NumPyro distribution, not {prior!r}.")


class _ReplacePriors(Messenger):
    """A handler that gives the named sites other distributions."""

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        super().__init__()
        self.priors = priors
        self.earlier_values: dict[str, jax.Array] = {}

    def process_message(self, message: Message) -> None:
        if message["type"] != "sample" or message["name"] not in self.priors:
            return
        prior = self.priors[message["name"]]
        if not isinstance(prior, Distribution):
            prior = prior(self.earlier_values)
        message["fn"] = _shaped_like(prior, message["fn"], message["name"])

    def postprocess_message(self, message: Message) -> None:
        if message["type"] == "sample":
            self.earlier_values[message["name"]] = message["value"]


def _shaped_like(new: Distribution, old: Distribution, site: str) -> Distribution:
    """The new prior, broadcast to the old one's batch and event shapes."""
    batch_dims = len(old.shape()) - new.event_dim
    try:
        shaped = new.expand(old.shape()[:batch_dims]).to_event(old.event_dim - new.event_dim)
    except ValueError:
        shaped = new
    if shaped.shape() != old.shape():
        raise InputError(f"A prior of shape {new.shape()} does not fit {site}, {old.shape()}.")
    return shaped
