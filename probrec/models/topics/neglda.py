"""negLDA: one LDA of what users like, and another of what they are taken to dislike."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
from numpyro import handlers

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_non_negative, check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, Trained
from probrec.models.declared.variants import Prior, WithPriors
from probrec.models.engines import usable_engines
from probrec.models.factors import Data
from probrec.models.topics.halves import Documents, Half, check_independent
from probrec.models.topics.lda import LDA, topic_model
from probrec.models.topics.negatives import SAMPLERS, Sampler, negative_documents
from probrec.models.topics.neglda_engine import Task, fit_halves
from probrec.models.topics.neglda_results import NEGATIVE_PREFIX, Contrast, ContrastedTopics
from probrec.sparse.similarity import SIMILARITIES


@dataclass(frozen=True)
class NegLDA(LDA):
    """LDA's score, less `weight` times that of a second LDA of items that each user is taken to dislike.

    The second LDA's sites begin with "negative_". With a weight of 0 there is none.

    Args:
        sampler: Picks those among the user's unused items: the lowest by "similarity" to their own or by
            "mf", at "random", or at random by "popular"ity. "low" takes those they rated below their mean.
        negatives: How many for each used item, up to half of the unused ones.
    """

    name = "neglda"
    result_kind = ContrastedTopics
    space: ClassVar = {**LDA.space, "weight": (0.01, 10.0), "sampler": list(SAMPLERS)}

    weight: float = 1.0
    sampler: str = "similarity"
    similarity: str = "pearson"
    negatives: float = 3.0

    def __call__(self, data: Data) -> None:
        documents = self.documents_of(data)
        n_topics = self.n_topics(data)
        topic_model(documents, n_topics, self.alpha, self.eta)
        if documents.negatives is not None:
            with handlers.scope(prefix=NEGATIVE_PREFIX, divider=""):
                topic_model(documents.negatives, n_topics, self.alpha, self.eta)

    def prepare(self, data: Interactions, seed: int = 0) -> Documents:
        """The likings, with the negative documents that `fit` picks for this seed.

        It saves picking them at each call in your own SVI or MCMC.
        """
        documents = Documents.of(data.likings(), self._pick_negatives(data, FitOptions(seed=seed)))
        # All the ratings decide the default number of topics, and not the likings alone.
        return replace(documents, effective_items=data.effective_items)

    def documents_of(self, data: Data) -> Documents:
        """Data with no counts gives the sampler nothing to go on, so only the first half is simulated."""
        if isinstance(data, Documents):
            return data
        if isinstance(data, Interactions):
            with jax.ensure_compile_time_eval():  # the model may be called under jit, and "mf" runs a fit
                return self.prepare(data)
        if data.counts is not None and self.weight:
            raise InputError(f"{self.name} needs its negative documents: start from model.prepare(data).")
        return Documents.of(data, None)

    def with_priors(self, **priors: Prior) -> WithPriors:
        raise InputError("neglda is two fits of LDA, so it has no variants. Change LDA's priors instead.")

    @property
    def reads_low_ratings(self) -> bool:
        return True

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        svi = replace(super().engines["svi"], train=self._train_declared_halves, shards=False)
        return {"cavi": self.cavi, "svi": svi}

    @property
    def cavi(self) -> EngineSpec:
        return replace(super().cavi, train=self._train_two_ldas, shards=False)

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        if method == "nuts":
            return "neglda is fitted by 'cavi' or 'svi'."
        return super().why_not_fitted_by(method, engines)

    def _train_two_ldas(self, data: Interactions, options: FitOptions) -> Trained:
        model = self.resolve(data)
        lda = model._lda()
        negatives = model._pick_negatives(data, options)
        positive = Task(lda, data.likings())
        negative = None if negatives is None else Task(lda, negatives)
        return replace(fit_halves(positive, negative, self._contrast(), options), model=model)

    def _train_declared_halves(self, data: Interactions, options: FitOptions) -> Trained:
        model = self.resolve(data)
        likings = data.likings()
        negatives = model._pick_negatives(data, options)
        documents = Documents.of(likings, negatives)
        check_independent(model, documents)
        is_built_in = "cavi" in usable_engines(self)
        is_conjugate = is_built_in and options.guide is None
        half = Half(model, documents, model._lda(), starts_as_lda=is_built_in, is_conjugate=is_conjugate)
        positive = Task(half, likings)
        negative = None if negatives is None else Task(replace(half, is_negative=True), negatives)
        return replace(fit_halves(positive, negative, self._contrast(), options), model=model)

    def _pick_negatives(self, data: Interactions, options: FitOptions) -> Interactions | None:
        if not self.weight:
            return None
        return negative_documents(Sampler(self.sampler, self.similarity, self.negatives), data, options)

    def _contrast(self) -> Contrast:
        return Contrast(float(self.weight), float(self.negatives))

    def _lda(self) -> LDA:
        return LDA(self.factors, self.alpha, self.eta)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sampler", self.sampler, SAMPLERS)
        check_choice("similarity", self.similarity, SIMILARITIES)
        self._check(check_non_negative, "weight")
        self._check(check_positive, "negatives")
