"""The two halves of negLDA's declaration, each as a model of its own that SVI can fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.infer.inspect import get_model_relations
from numpyro.primitives import Messenger

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.distributions.traces import Message, is_latent
from probrec.errors import InputError
from probrec.models.declared.base import DeclaredModel
from probrec.models.factors import Data
from probrec.models.topics.lda import LDA
from probrec.models.topics.lda_engine import LDAAscent
from probrec.models.topics.neglda_results import NEGATIVE_PREFIX
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import FactorPosterior
from probrec.serving.training import Settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Documents(ModelData):
    """What negLDA is declared on. Its own counts are the likings."""

    negatives: ModelData | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, likings: Data, negatives: Data | None) -> "Documents":
        if negatives is not None:
            negatives = _model_data(negatives)
        return cls(**vars(_model_data(likings)), negatives=negatives)


Declaration = Callable[[Documents], None]


@dataclass(frozen=True)
class Half(DeclaredModel):
    """The sites of one half of a declaration, under LDA's names, as a function of that half's documents."""

    name = LDA.name

    declaration: Declaration
    documents: Documents
    lda: LDA  # with the declaration's settings
    starts_as_lda: bool  # a subclass may have changed the sites, which LDA's warm-up would then not suit
    is_negative: bool = False
    is_conjugate: bool = False  # whether LDA's hand-written updates hold for what is fitted

    def __call__(self, data: Data) -> None:
        """`data` may be a minibatch, so it takes the place of the half's own documents."""
        if self.is_negative:
            documents = replace(self.documents, negatives=_model_data(data))
        else:
            documents = Documents.of(data, self.documents.negatives)
        with (
            _WithoutPrefix(),
            handlers.block(hide_fn=self._is_of_other_half),
            handlers.substitute(substitute_fn=self._placeholder),
        ):
            self.declaration(documents)

    def svi_start(self, data: Interactions) -> LDAAscent | None:
        return self.lda.coordinate_ascent(data) if self.starts_as_lda else None

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        """A half has no engine but SVI, so it is the whole model that knows whether it is conjugate."""
        return self.lda.result(posterior, structure, self.is_conjugate)

    def settings(self) -> Settings:
        return self.lda.settings()

    def _is_of_other_half(self, message: Message) -> bool:
        site = message.get("name")
        return site is not None and _is_negative(site) != self.is_negative

    def _placeholder(self, message: Message) -> jax.Array | None:
        """A hidden site gets no key to draw with. Nothing in this half depends on its value."""
        if not (is_latent(message) and self._is_of_other_half(message)):
            return None
        prior = message["fn"]
        return prior.support.feasible_like(jnp.zeros(prior.shape()))


class _WithoutPrefix(Messenger):
    def process_message(self, message: Message) -> None:
        if message["type"] in ("sample", "param"):
            message["name"] = message["name"].removeprefix(NEGATIVE_PREFIX)


def check_independent(declaration: Declaration, documents: Documents) -> None:
    """Fitting each half alone fits the whole only if no site depends on one of the other half."""
    relations = get_model_relations(declaration, (documents,))
    for site, latent_parents in relations["sample_sample"].items():
        for parent in (*latent_parents, *relations["sample_param"][site]):
            if _is_negative(parent) != _is_negative(site):
                raise InputError(
                    f"neglda is fitted one half at a time, but {site!r} depends on {parent!r} of the other "
                    "half. Fit this model with NumPyro's own SVI or MCMC, on model.prepare(data)."
                )


def _is_negative(site: str) -> bool:
    return site.startswith(NEGATIVE_PREFIX)


def _model_data(data: Data) -> ModelData:
    return data.for_model(data.counts) if isinstance(data, Interactions) else data
