"""`fit`: choose an engine, run its chains, and wrap the result."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.api.fields import mean_scorer
from probrec.api.result import Fit
from probrec.api.training import Training
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share
from probrec.evaluation.protocol import HeldOut, ranking_scores
from probrec.inference import nuts
from probrec.inference.engines import choose_engine, has_own_engine
from probrec.inference.loop import Stopping, Validator, run_chains
from probrec.inference.new_items import with_unused_items
from probrec.inference.posterior import Structure
from probrec.inference.structure import Study
from probrec.models import PFEP, Model, Popular
from probrec.models.variant import Variant
from probrec.serving.ranking import pattern
from probrec.serving.scorers import FactorScorer

_MOST_DEFAULT_CHAINS = 8
_DEFAULT_WORK = 8_000_000
_ROW_WORK = 20  # a user or an item costs a sweep about as much as this many non-zeros
_NUTS_CHAINS, _NUTS_DRAWS = 4, 300
_VALIDATION_USERS = 4096


def fit(
    model: Model | Callable[..., Any],
    data: Interactions,
    *,
    method: str | None = None,
    chains: int | None = None,
    steps: int | None = None,
    dropout: float = 0.0,
    validation: Interactions | None = None,
    tolerance: float = 3e-4,
    batch_size: int | None = None,
    guide: Any = None,
    optimizer: Any = None,
    encoder: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit a model to interactions.

    Args:
        model: One of `probrec.models`, a variant of one, or a NumPyro function of the data.
        method: "cavi" is hand-written coordinate ascent, the default where it exists; "svi" fits any model;
            "nuts" samples small ones, with `steps` draws a chain.
        chains: Independent starts, whose scores are averaged. By default 8, and fewer on large data.
        steps: Steps after the start. By default, until the ELBO gains less than `tolerance` of itself a step.
        dropout: The share of the non-zeros that each step leaves out.
        validation: Held-out rows. Each chain then stops when its nDCG@10 on them does, and keeps its best.
        batch_size: The most users in a minibatch of SVI. A step is then one pass over all the batches.
        guide: For SVI: an autoguide, its class, or a function of the data.
        optimizer: An optax or NumPyro optimiser, for the sites that SVI gives gradient steps.
        encoder: For PFEP, the same as its own setting.
        progress: Show a bar on standard error. By default, if that is a terminal.
    """
    model = as_model(model)
    check_interactions(data)
    if not data.total > 0:
        raise InputError("There are no rows with a value above 0 to fit.")
    for name, count in (("chains", chains), ("steps", steps), ("batch_size", batch_size)):
        if count is not None:
            check_count(name, count)
    check_count("seed", seed, least=0)
    check_share("dropout", dropout)
    check_positive("tolerance", tolerance)

    if encoder is not None:
        if not isinstance(model, PFEP):
            raise InputError(f"{model.name} takes no encoder. pfep does.")
        model = replace(model, encoder=encoder)
    if isinstance(model, Popular):
        if method or chains or steps or dropout or validation is not None:
            raise InputError(
                "popular only counts, so it takes no method, chains, steps, dropout or validation."
            )
        training, scorer = Training(model.name, model.settings(), "count", seed), _popularity(data.matrix)
        return Fit(data.users, data.items, data.matrix, scorer, {}, training, None, data.titles, model)

    for_svi = {"batch_size": batch_size, "guide": guide, "optimizer": optimizer}
    for_svi = {name: value for name, value in for_svi.items() if value is not None}
    method = method or ("cavi" if has_own_engine(model) and not for_svi else "svi")
    check_choice("method", method, ["cavi", "svi", "nuts"])
    if for_svi and method != "svi":
        raise InputError(f"The method {method!r} takes no {' or '.join(for_svi)}.")
    if method == "nuts" and (dropout or validation is not None):
        raise InputError("The method 'nuts' takes no dropout or validation.")

    whole, text = data, model.encode(data)
    if text:
        data = replace(data.without_unused_items(), text=text.rows(data.used_items).on_device())
    model = model.resolve(data)
    show = sys.stderr.isatty() if progress is None else progress
    training = Training(
        model.name, model.settings(), method, seed, dropout, notes=list(text.notes if text else ())
    )
    if method == "nuts":
        study, chains = Study(model, data), chains or _NUTS_CHAINS
        posterior, structure = nuts.sample(study, chains, steps or _NUTS_DRAWS, seed, show), study.structure
        training = replace(training, stopped_by=["steps"] * chains)
    else:
        engine = choose_engine(model, data, method, dropout, **for_svi)
        structure, validate = engine.structure, None
        if validation is not None:
            validate = _validator(
                HeldOut.align(validation, data.users, data.items, pattern(data.matrix)), structure
            )
        rngs = np.random.default_rng(seed).spawn(chains or _default_chains(whole))
        stopping = Stopping(steps, tolerance, 2.0 * data.matrix.nnz, validate)
        posterior, elbo, stopped_by = run_chains(engine, rngs, stopping, show)
        training = replace(training, elbo=elbo, stopped_by=stopped_by, updates=getattr(engine, "updates", {}))
    if text:
        posterior = with_unused_items(model, posterior, structure, text, whole.matrix.sum(axis=0))
    fitted = mean_scorer(posterior, structure), posterior, training, structure
    return Fit(whole.users, whole.items, whole.matrix, *fitted, whole.titles, model, text)


def as_model(model: Any) -> Any:
    if inspect.isclass(model) or not (isinstance(model, Model) or callable(model)):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {model!r}.")
    return model if isinstance(model, Model) else Variant(model)


def _default_chains(data: Interactions) -> int:
    work = data.matrix.nnz + _ROW_WORK * (data.n_users + data.n_items)
    return max(1, min(_MOST_DEFAULT_CHAINS, _DEFAULT_WORK // work))


def _popularity(seen: sp.csr_array) -> FactorScorer:
    shares = np.bincount(seen.indices, minlength=seen.shape[1]) / seen.shape[0]
    return FactorScorer(np.ones((seen.shape[0], 1), np.float32), shares[:, None].astype(np.float32))


def _validator(held_out: HeldOut, structure: Structure) -> Validator:
    sample = held_out.thin(_VALIDATION_USERS)
    return lambda posterior: ranking_scores(mean_scorer(posterior, structure), sample, 10)["ndcg"]
