"""What every factorization shares: SVI and NUTS on its declaration, and hooks for an engine."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from probrec.data.interactions import Interactions
from probrec.distributions.traces import ModelFunction, Params
from probrec.errors import InputError, check_choice
from probrec.evaluation.validation import split_pairs
from probrec.inference import nuts
from probrec.inference.engine import FactorEngine
from probrec.inference.options import FitOptions
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.engine import ConjugateSVI
from probrec.inference.svi.own_guide import is_function, posterior_of
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained
from probrec.models.declared.later_rows import FoldIn, updated_posterior
from probrec.models.declared.scoring import collapse_notes, scored
from probrec.models.engines import iterate, usable_engines
from probrec.models.factors import Data, check_room
from probrec.serving.abilities import Guide
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import CountFactors, FactorPosterior, Result, WordSite, mean_scorer

if TYPE_CHECKING:
    from probrec.inference.svi.guided_engine import GuidedSVI

_MAX_DEFAULT_CHAINS = 8
_DEFAULT_WORK = 8_000_000  # of a sweep of all the chains, in non-zeros
_WORK_PER_ROW = 20  # a user or an item costs a sweep about as much as this many non-zeros
_AUTOENCODER_CHAINS = 3
_STEPS_PAST_BEST = 1.2  # more rows, and an average of chains, each put off the overfitting
_DEFAULT_NUTS_CHAINS = 4
_DEFAULT_NUTS_DRAWS = 300

SomeEngine: TypeAlias = FactorEngine[Any]  # each engine's state has a type of its own
# It fits a model whose settings are resolved.
Method: TypeAlias = Callable[["DeclaredModel", Interactions, FitOptions], Trained]


@dataclass(frozen=True)
class DeclaredModel(Model):
    """A NumPyro function that observes `data.counts` with a factorization. SVI and NUTS fit any such."""

    result_kind: ClassVar[type[Result]] = CountFactors
    has_point_estimates: ClassVar[bool] = False  # which NUTS cannot fit

    def __call__(self, data: Data) -> None:
        raise NotImplementedError

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return self

    @property
    def latent_sites(self) -> tuple[str, ...]:
        """The sites whose priors a variant may replace."""
        return ()

    # Its engines

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        svi_options = (*LOOP_OPTIONS, "dropout", "batch_size", "guide", "optimizer", "init")
        engines = {"svi": EngineSpec(self._train_by_svi, svi_options, shards=True, is_hand_written=False)}
        if not self.has_point_estimates:
            engines["nuts"] = EngineSpec(
                self._train_by_nuts, ("chains", "steps", "init"), is_hand_written=False
            )
        return engines

    @property
    def cavi(self) -> EngineSpec:
        """For a subclass that has a `coordinate_ascent` to list among its engines."""
        return EngineSpec(self._train_by_cavi, (*LOOP_OPTIONS, "dropout"), shards=True)

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> SomeEngine:
        raise NotImplementedError

    def svi_start(self, data: Interactions) -> SomeEngine | None:
        """An engine with the same sites, whose warm-up starts SVI. With none, plain factors do."""
        if "cavi" not in usable_engines(self):
            return None
        return self.coordinate_ascent(data)

    def variant_start(self, data: Interactions) -> SomeEngine | None:
        """`svi_start` for this model with other priors."""
        return self.svi_start(data)

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        check_choice("method", method, ["cavi", "svi", "nuts"])
        if method == "nuts":
            return f"'nuts' cannot fit point estimates, which {self.name} has. Use 'svi'."
        return (
            "The method 'cavi' has a built-in model's priors and likelihood written into it. "
            "Fit a variant by 'svi'."
        )

    def default_chains(self, data: Interactions) -> int:
        work = data.matrix.nnz + _WORK_PER_ROW * (data.n_users + data.n_items)
        return max(1, min(_MAX_DEFAULT_CHAINS, _DEFAULT_WORK // work))

    @property
    def search_chains(self) -> int | None:
        return 2

    # What they give

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        """For expected counts. `is_conjugate` says that the model's hand-written updates hold for it."""
        scorer = mean_scorer(posterior, structure)
        return CountFactors(scorer, structure, posterior=posterior, words=self.word_site(posterior))

    def word_site(self, posterior: Posterior) -> WordSite | None:
        """The site that gives each factor its words, if there is one."""
        return None

    def scored(
        self, posterior: Posterior, structure: Structure, data: Interactions, is_conjugate: bool = False
    ) -> FactorPosterior:
        """`result` or, under another likelihood, the kind that suits that."""
        return scored(posterior, structure, data, partial(self.result, is_conjugate=is_conjugate))

    # Later rows

    def local_fold_in(self, result: Result, trained: Interactions, guide: Guide) -> FoldIn:
        assert isinstance(result, FactorPosterior)

        def scoring(posterior: Posterior, newcomers: Interactions) -> FactorPosterior:
            return scored(
                posterior, result.structure, newcomers, partial(self.result, is_conjugate=False), trained
            )

        return FoldIn(self, guide, result, trained, scoring)

    def local_update(
        self,
        result: Result,
        data: Interactions,
        is_changed_user: np.ndarray,
        is_new_item: np.ndarray,
        guide: Guide,
    ) -> Result:
        assert isinstance(result, FactorPosterior)
        posterior = updated_posterior(self, guide, result, data, is_changed_user, is_new_item)
        return self.scored(posterior, result.structure, data)

    # The path of a fit

    def from_params(self, data: Interactions, guide: ModelFunction, params: Params) -> Trained:
        """What a loop of the user's own has found."""
        analysis = _analysis(self, data, guide)
        posterior = posterior_of(analysis, guide, params)
        updates = dict.fromkeys([*analysis.sites, *analysis.weight_shapes], "your own")
        return Trained(self.resolve(data), self.scored(posterior, analysis.structure, data), updates=updates)

    def _train_by_cavi(self, data: Interactions, options: FitOptions) -> Trained:
        return self._train(_run_cavi, data, _with_chains(options, self.default_chains(data)))

    def _train_by_svi(self, data: Interactions, options: FitOptions) -> Trained:
        return self._train(_run_svi, data, options)

    def _train_by_nuts(self, data: Interactions, options: FitOptions) -> Trained:
        return self._train(_run_nuts, data, _with_chains(options, _DEFAULT_NUTS_CHAINS))

    def _train(self, method: Method, data: Interactions, options: FitOptions) -> Trained:
        """Every method comes through here, so a subclass can work before and after it."""
        model = self.resolve(data)
        factors = model.settings().get("factors") or 0  # a function of the user's own does not say
        check_room(model.name, factors, options.chains or self.default_chains(data), data)
        return method(model, data, options)


def svi_engine(model: DeclaredModel, data: Interactions, options: FitOptions) -> "ConjugateSVI | GuidedSVI":
    analysis = _analysis(model, data, options.guide)
    if options.guide is None:
        return ConjugateSVI(analysis, options, model.svi_start(data))
    from probrec.inference.svi.guided_engine import GuidedSVI  # optax is slow to import

    return GuidedSVI(analysis, options, model.svi_start(data))


def _analysis(model: DeclaredModel, data: Interactions, guide: Guide = None) -> ModelAnalysis:
    analysis = ModelAnalysis(model, data, own_guide=guide if is_function(guide) else None)
    if analysis.structure.is_observed_only != model.predicts_ratings:
        raise InputError(
            f"{type(model).__name__} must set predicts_ratings = {analysis.structure.is_observed_only}. "
            "A model predicts ratings just if its likelihood is of the stored pairs alone."
        )
    return analysis


def _with_chains(options: FitOptions, default: int) -> FitOptions:
    return replace(options, chains=options.chains or default)


def _run_cavi(model: DeclaredModel, data: Interactions, options: FitOptions) -> Trained:
    engine = model.coordinate_ascent(data, options.dropout)
    result_of = partial(model.result, structure=engine.structure, is_conjugate=True)
    return iterate(model, engine, data, options, result_of)


def _run_svi(model: DeclaredModel, data: Interactions, options: FitOptions) -> Trained:
    engine = svi_engine(model, data, options)
    default_chains = model.default_chains(data)
    if engine.is_autoencoder:
        default_chains = min(_AUTOENCODER_CHAINS, DeclaredModel.default_chains(model, data))
        if options.steps is None and options.validation is None:
            options = replace(options, steps=_steps_before_overfitting(model, data, options))
            engine.notes.append("the steps were chosen on a validation part")
    options = _with_chains(options, default_chains)
    is_conjugate = options.guide is None and "cavi" in usable_engines(model)
    result_of = partial(model.scored, structure=engine.structure, data=data, is_conjugate=is_conjugate)
    trained = iterate(model, engine, data, options, result_of)
    return replace(trained, notes=[*engine.notes, *collapse_notes(trained.result)])


def _steps_before_overfitting(model: DeclaredModel, data: Interactions, options: FitOptions) -> int:
    """An autoencoder's ELBO goes on rising long after its lists have begun to get worse."""
    train, validation = split_pairs(data, options.seed)
    trial_options = replace(options, validation=validation, chains=1, checkpoint=None)
    trial = _run_svi(model, train, trial_options)
    return math.ceil(_STEPS_PAST_BEST * len(trial.objective[0]))


def _run_nuts(model: DeclaredModel, data: Interactions, options: FitOptions) -> Trained:
    chains = options.chains or _DEFAULT_NUTS_CHAINS
    draws = options.steps or _DEFAULT_NUTS_DRAWS
    analysis = _analysis(model, data)
    posterior = nuts.sample(analysis, chains, draws, options)
    result = model.scored(posterior, analysis.structure, data)
    return Trained(model, result, stopped_by=["steps"] * chains)
