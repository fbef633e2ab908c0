"""For each kind of model: choose an engine, run its chains, and wrap the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.api.fields import mean_scorer, sites_scorer
from probrec.api.result import Fit
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice
from probrec.evaluation.protocol import HeldOut, validation_score
from probrec.files import FilePath
from probrec.inference import nuts
from probrec.inference.checkpoints import Checkpoints
from probrec.inference.engines import choose_engine, gaussian_engine, has_own_engine
from probrec.inference.loop import Stopping, run_chains
from probrec.inference.svi.analysis import Study
from probrec.memory import check_memory
from probrec.models import MF, WMF, Bias, CoTrain, CoTrainHybrid, Model, NegLDA
from probrec.models.neighbours import cotraining_engine as cotraining
from probrec.models.neighbours.ease_engine import direct_scorer
from probrec.models.neighbours.graph import Graph
from probrec.models.neighbours.knn_engine import graph_scorer
from probrec.models.neural.base import Neural
from probrec.models.poisson.new_items import with_unused_items
from probrec.models.topics.negatives import negative_documents
from probrec.serving.posterior import Posterior
from probrec.serving.scorers import FactorScorer
from probrec.serving.training import Training
from probrec.sparse.processes import ShardedMatrix

_MOST_DEFAULT_CHAINS = 8
_DEFAULT_WORK = 8_000_000
_ROW_WORK = 20  # a user or an item costs a sweep about as much as this many non-zeros
_BYTES_A_PAIR = 40
_NUTS_CHAINS, _NUTS_DRAWS = 4, 300


@dataclass(frozen=True)
class Run:
    """The options of `fit`."""

    method: str | None
    chains: int | None
    steps: int | None
    dropout: float
    validation: Interactions | None
    tolerance: float
    for_svi: dict[str, Any]
    seed: int
    progress: bool
    checkpoint: FilePath | None = None

    def refuse(self, taker: str, *options: str) -> None:
        given = [name for name in options if getattr(self, name) not in (None, 0)]
        if given := [*given, *self.for_svi]:
            raise InputError(f"{taker} takes no {' or '.join(given)}.")


def fit_directly(model: Model, data: Interactions, run: Run) -> Fit:
    run.refuse(model.name, "method", "chains", "steps", "dropout", "validation", "checkpoint")
    notes: list[str] = []
    if isinstance(model, Graph):
        scorer, length = graph_scorer(model, data)
        model = replace(model, length=length)
    elif isinstance(model, CoTrain):
        scorer, *notes = _cotrain(model, data, run)
    else:
        scorer = direct_scorer(model, data)
    return wrap(
        model, data, scorer, {}, Training(model.name, model.settings(), "direct", run.seed, notes=notes)
    )


def _cotrain(model: CoTrain, data: Interactions, run: Run) -> tuple[Any, str]:
    cotraining.check_size((data.n_users, data.n_items))
    is_hybrid = isinstance(model, CoTrainHybrid)
    if is_hybrid and data.features is None and data.attributes is None:
        raise InputError(
            f"{model.name} needs item features (items= and features=, or --items and --features), "
            "user attributes (users=, --users), or both."
        )
    labels = (data.label_rows(side) if is_hybrid else None for side in ("item", "user"))
    return cotraining.cotrain(model, data.matrix, fit_gaussian(Bias(), data, run).scorer, *labels)


def fit_gaussian(model: Model, data: Interactions, run: Run) -> Fit:
    run.refuse(model.name, "dropout")
    _check_room(model, data, run.chains or 1)
    engine = gaussian_engine(model, data)
    if run.method not in (None, "cavi", engine.method):
        raise InputError(
            f"{model.name} is fitted by {engine.method!r}. For {run.method!r}, hand it to NumPyro itself."
        )
    run = replace(
        run,
        method=engine.method,
        steps=run.steps or getattr(engine, "usual_steps", None),
    )
    posterior, training = iterate(model, engine, lambda q: sites_scorer(model, q, None), data, run)
    return wrap(model, data, sites_scorer(model, posterior, None), posterior, training)


def fit_counts(model: Model, whole: Interactions, run: Run) -> Fit:
    method = run.method or ("cavi" if has_own_engine(model) and not run.for_svi else "svi")
    check_choice("method", method, ["cavi", "svi", "nuts"])
    if method != "svi":
        run.refuse(f"The method {method!r}", *("dropout", "validation", "checkpoint") * (method == "nuts"))
    data, text = whole, model.encode(whole)
    if text:
        data = replace(whole.without_unused_items(), text=text.rows(whole.used_items).on_device())
    model = model.resolve(data)
    _check_room(model, data, run.chains or _default_chains(whole))

    if method == "nuts":
        study, chains = Study(model, data), run.chains or _NUTS_CHAINS
        posterior = nuts.sample(study, chains, run.steps or _NUTS_DRAWS, run.seed, run.progress)
        structure = study.structure
        training = Training(model.name, model.settings(), method, run.seed, stopped_by=["steps"] * chains)
    else:
        engine = choose_engine(model, data, method, run.dropout, **run.for_svi)
        structure, run = (
            engine.structure,
            replace(run, method=method, chains=run.chains or _default_chains(whole)),
        )
        posterior, training = iterate(model, engine, partial(mean_scorer, structure=structure), data, run)
    if text:
        posterior = with_unused_items(model, posterior, structure, text, whole.matrix.sum(axis=0))
        training = replace(training, notes=list(text.notes))
    return replace(
        wrap(model, whole, mean_scorer(posterior, structure), posterior, training),
        structure=structure,
        text=text,
    )


def fit_neglda(model: NegLDA, data: Interactions, run: Run) -> Fit:
    """The fit of the positive half, with the negative one's sites and factors beside its own."""
    if run.method == "nuts":
        raise InputError("neglda is fitted by 'cavi' or 'svi'.")
    liked = data.likings()
    positive = fit_counts(model.half(), liked, run)
    training = replace(positive.training, model=model.name, settings=model.settings())
    if not model.weight:
        return replace(positive, model=model, training=training)

    def fit_mf() -> FactorScorer:
        rival = MF(bayesian=False) if np.ptp(data.matrix.data) else WMF()  # equal ratings say nothing
        return fit_gaussian(
            rival.resolve(data), data, Run(None, 1, None, 0, None, run.tolerance, {}, run.seed, False)
        ).scorer

    documents = negative_documents(model, data.matrix, fit_mf, np.random.default_rng(run.seed))
    if not documents.nnz:
        raise InputError(f"The sampler {model.sampler!r} finds no negative items in this data.")
    run = replace(run, validation=None, chains=len(training.stopped_by))
    negative = fit_counts(model.half(), Interactions.from_sparse(documents, feedback="counts"), run)
    lengths = [np.maximum(x.sum(axis=1), 1)[:, None] for x in (liked.matrix, documents)]
    against = negative.scorer.user_factors * (-np.float32(model.weight) * lengths[0] / lengths[1])
    scorer = FactorScorer(
        np.hstack([positive.scorer.user_factors, against]),
        np.hstack([positive.scorer.item_factors, negative.scorer.item_factors]),
    )
    assert positive.structure is not None
    sides = positive.structure.sides | {
        f"negative_{site}": side for site, side in positive.structure.sides.items()
    }
    posterior = positive.posterior | {f"negative_{site}": q for site, q in negative.posterior.items()}
    return replace(
        wrap(model, data, scorer, posterior, training), structure=replace(positive.structure, sides=sides)
    )


def wrap(model: Model, data: Interactions, scorer: Any, posterior: Posterior, training: Training) -> Fit:
    return Fit(
        data.users, data.items, whole_matrix(data), scorer, posterior, training, None, data.titles, model
    )


def whole_matrix(data: Interactions) -> sp.csr_array:
    return data.matrix.whole() if isinstance(data.matrix, ShardedMatrix) else data.matrix


def iterate(
    model: Model, engine: Any, scorer_of: Callable[[Posterior], Any], data: Interactions, run: Run
) -> tuple[Posterior, Training]:
    validate = None
    if run.validation is not None:
        held_out = HeldOut.align(run.validation, data.users, data.items, data.matrix)
        validate = lambda q: validation_score(scorer_of(q), held_out, model.predicts_ratings)  # noqa: E731
    rngs, stopping = (
        np.random.default_rng(run.seed).spawn(run.chains or 1),
        Stopping(run.steps, run.tolerance, validate),
    )
    # A network's schedule depends on its number of steps. Other fits may go on from a shorter one.
    identity = (
        model.name,
        model.settings(),
        run.method,
        run.seed,
        run.dropout,
        run.tolerance,
        isinstance(model, Neural) and run.steps,
    )
    keeper = (
        Checkpoints(run.checkpoint, (identity, run.for_svi), data, run.validation) if run.checkpoint else None
    )
    posterior, elbo, stopped_by = run_chains(engine, rngs, stopping, run.progress, keeper)
    updates = getattr(engine, "updates", {})
    return posterior, Training(
        model.name, model.settings(), str(run.method), run.seed, run.dropout, elbo, stopped_by, updates
    )


def _check_room(model: Model, data: Interactions, chains: int) -> None:
    """The tiles of both sides, a chain's working arrays, and each chain's posterior and scorer."""
    factors = model.settings().get("factors") or 0
    size = _BYTES_A_PAIR * min(len(data), data.matrix.nnz) + 4 * (3 + 5 * chains) * factors * (
        data.n_users + data.n_items
    )
    what = f"{model.name} with {factors} factors and {chains} chain{'s' * (chains > 1)} on this data"
    check_memory(size, what, "Use fewer factors or chains, or leave out rare users and items.")


def _default_chains(data: Interactions) -> int:
    work = data.matrix.nnz + _ROW_WORK * (data.n_users + data.n_items)
    return max(1, min(_MOST_DEFAULT_CHAINS, _DEFAULT_WORK // work))
