"""What every factorization of counts shares: SVI and NUTS on its declaration, and the path round an engine."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice
from probrec.inference import nuts
from probrec.inference.engine import CountEngine
from probrec.inference.options import FitOptions
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained
from probrec.models.engines import iterate, usable_engines
from probrec.models.factors import Data, check_room
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import CountFactors, Result, mean_scorer
from probrec.text.item_text import ItemText

_MAX_DEFAULT_CHAINS = 8
_DEFAULT_WORK = 8_000_000  # of a sweep of all the chains, in non-zeros
_WORK_PER_ROW = 20  # a user or an item costs a sweep about as much as this many non-zeros
_NUTS_CHAINS = 4
_NUTS_DRAWS = 300


@dataclass(frozen=True)
class CountModel(Model):
    """A NumPyro function that observes `data.counts` with a factorization. SVI and NUTS fit any such."""

    result_kind = CountFactors

    def __call__(self, data: Data) -> None:
        raise NotImplementedError

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return self

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        svi_options = (*LOOP_OPTIONS, "dropout", "batch_size", "guide", "optimizer")
        return {
            "svi": EngineSpec(self._train_by_svi, svi_options, shards=True, is_hand_written=False),
            "nuts": EngineSpec(self._train_by_nuts, ("chains", "steps"), is_hand_written=False),
        }

    @property
    def cavi(self) -> EngineSpec:
        """For a subclass that has a `coordinate_ascent` to list among its engines."""
        return EngineSpec(self._train_by_cavi, (*LOOP_OPTIONS, "dropout"), shards=True)

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> CountEngine[Any]:
        raise NotImplementedError

    def svi_start(self, data: Interactions) -> CountEngine[Any] | None:
        """An engine with the same sites, whose warm-up starts SVI. With none, SVI starts as HPF does."""
        return self.coordinate_ascent(data) if "cavi" in usable_engines(self) else None

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> Result:
        """`is_conjugate` says that the model's hand-written updates hold for this posterior."""
        return CountFactors(mean_scorer(posterior, structure), structure, posterior=posterior)

    def encode(self, data: Interactions) -> ItemText | None:
        """What it reads of the items' text."""
        return None

    def with_unused_items(
        self, posterior: Posterior, structure: Structure, text: ItemText, totals: np.ndarray
    ) -> Posterior:
        """For a model that reads text: from the posterior of the items with `totals` above 0, that of all."""
        raise NotImplementedError

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        check_choice("method", method, ["cavi", "svi", "nuts"])
        return (
            "The method 'cavi' has a built-in model's priors and likelihood written into it. "
            "Fit a variant by 'svi'."
        )

    @property
    def search_chains(self) -> int:
        return 2

    def _train_by_cavi(self, data: Interactions, options: FitOptions) -> Trained:
        return self._iterate(
            data, options, lambda model, used: model.coordinate_ascent(used, options.dropout)
        )

    def _train_by_svi(self, data: Interactions, options: FitOptions) -> Trained:
        return self._iterate(data, options, lambda model, used: svi_engine(model, used, options))

    def _iterate(
        self,
        data: Interactions,
        options: FitOptions,
        engine_of: Callable[[Self, Interactions], CountEngine[Any]],
    ) -> Trained:
        options = replace(options, chains=options.chains or default_chains(data))
        problem = _Problem.of(self, data, options)
        engine = engine_of(problem.model, problem.used)
        is_conjugate = options.guide is None and "cavi" in usable_engines(self)

        def result_of(posterior: Posterior) -> Result:
            return problem.model.result(posterior, engine.structure, is_conjugate)

        trained = iterate(problem.model, engine, problem.used, options, result_of)
        return problem.with_all_items(trained, engine.structure, is_conjugate)

    def _train_by_nuts(self, data: Interactions, options: FitOptions) -> Trained:
        chains = options.chains or _NUTS_CHAINS
        problem = _Problem.of(self, data, replace(options, chains=chains))
        analysis = ModelAnalysis(problem.model, problem.used)
        posterior = nuts.sample(
            analysis, chains, options.steps or _NUTS_DRAWS, options.seed, options.shows_bar
        )
        result = problem.model.result(posterior, analysis.structure, is_conjugate=False)
        trained = Trained(problem.model, result, stopped_by=["steps"] * chains)
        return problem.with_all_items(trained, analysis.structure, is_conjugate=False)


class _Problem(NamedTuple):
    """A model that reads text is fitted to the used items alone, as the others' zeros are no evidence."""

    model: Any  # resolved
    whole: Interactions
    used: Interactions
    text: ItemText | None

    @classmethod
    def of(cls, model: CountModel, data: Interactions, options: FitOptions) -> "_Problem":
        text = model.encode(data)
        used = data
        if text is not None:
            used = replace(data.without_unused_items(), text=text.rows(data.used_items).on_device())
        model = model.resolve(used)
        check_room(model.name, model.settings().get("factors") or 0, options.chains or 1, used)
        return cls(model, data, used, text)

    def with_all_items(self, trained: Trained, structure: Structure, is_conjugate: bool) -> Trained:
        if self.text is None:
            return trained
        totals = self.whole.matrix.sum(axis=0)
        posterior = self.model.with_unused_items(trained.result.posterior, structure, self.text, totals)
        result = self.model.result(posterior, structure, is_conjugate)
        return replace(trained, result=result, notes=list(self.text.notes), text=self.text)


def svi_engine(model: CountModel, data: Interactions, options: FitOptions) -> CountEngine[Any]:
    from probrec.inference.svi.engine import ConjugateSVI  # optax is slow to import
    from probrec.inference.svi.guided_engine import GuidedSVI
    from probrec.models.poisson.hpf_engine import default_start

    start = model.svi_start(data)
    if options.guide is None:
        return ConjugateSVI(
            model, data, default_start, options.dropout, options.optimizer, options.batch_size, start
        )
    if options.batch_size is not None:
        raise InputError("Minibatches need the default guide, whose rows are known to belong to users.")
    default = ConjugateSVI(model, data, default_start, options.dropout, start=start)
    return GuidedSVI(default, options.guide, options.optimizer)


def default_chains(data: Interactions) -> int:
    work = data.matrix.nnz + _WORK_PER_ROW * (data.n_users + data.n_items)
    return max(1, min(_MAX_DEFAULT_CHAINS, _DEFAULT_WORK // work))
