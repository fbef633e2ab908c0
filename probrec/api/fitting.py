"""`fit`: choose an engine, run its chains, and wrap the result."""

from dataclasses import asdict

import numpy as np
import scipy.sparse as sp
from tqdm import tqdm

from probrec.api.result import Fit, Training
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share
from probrec.evaluation.protocol import HeldOut, ranking_scores
from probrec.inference.hpf import HPFAscent
from probrec.inference.loop import Validator, run_chain
from probrec.inference.posterior import Posterior, join_chains
from probrec.models import HPF, Model, Popular
from probrec.serving.ranking import pattern
from probrec.serving.scorers import FactorScorer

_MOST_DEFAULT_CHAINS = 8
_DEFAULT_WORK = 8_000_000
_ROW_WORK = 20  # a user or an item costs a sweep about as much as this many non-zeros
_VALIDATION_USERS = 4096


def fit(
    model: Model,
    data: Interactions,
    *,
    method: str | None = None,
    chains: int | None = None,
    steps: int | None = None,
    dropout: float = 0.0,
    validation: Interactions | None = None,
    tolerance: float = 3e-4,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit a model to interactions.

    Args:
        method: "cavi", coordinate ascent.
        chains: Independent starts, whose scores are averaged. By default 8, and fewer on large data.
        steps: Steps after the start. By default, until the ELBO gains less than `tolerance` of itself a step.
        dropout: The share of the non-zeros that each step leaves out.
        validation: Held-out rows. Each chain then stops when its nDCG@10 on them does, and keeps its best.
        progress: Show a bar on standard error. By default, if that is a terminal.
    """
    if not isinstance(model, Model):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {model!r}.")
    if not isinstance(data, Interactions):
        raise InputError(f"Expected Interactions, not {type(data).__name__}. Make them with probrec.read().")
    if not data.total > 0:
        raise InputError("There are no rows with a value above 0 to fit.")
    for name, count in (("chains", chains), ("steps", steps)):
        if count is not None:
            check_count(name, count)
    check_count("seed", seed, least=0)
    check_share("dropout", dropout)
    check_positive("tolerance", tolerance)

    model = model.resolve(data)
    if isinstance(model, Popular):
        if method or chains or steps or dropout or validation is not None:
            raise InputError(
                "popular only counts, so it takes no method, chains, steps, dropout or validation."
            )
        training = Training(model.name, asdict(model), "count", seed)
        return Fit(data.users, data.items, data.matrix, _popularity(data.matrix), {}, training)

    assert isinstance(model, HPF)
    check_choice("method", method or "cavi", ["cavi"])
    engine = HPFAscent(model, data, dropout)
    validate = (
        None
        if validation is None
        else _validator(HeldOut.align(validation, data.users, data.items, pattern(data.matrix)))
    )
    chains = chains or _default_chains(data)
    runs = []
    hide = None if progress is None else not progress
    with tqdm(total=steps and steps * chains, unit="step", disable=hide, leave=False) as bar:
        for number, rng in enumerate(np.random.default_rng(seed).spawn(chains), 1):
            bar.set_description(f"{model.name}, chain {number}/{chains}")
            runs.append(run_chain(engine, rng, steps=steps, tolerance=tolerance, validate=validate, bar=bar))
    elbo, stopped_by = [run.elbo.tolist() for run in runs], [run.stopped_by for run in runs]
    posterior = join_chains([run.posterior for run in runs])
    del runs
    training = Training(model.name, asdict(model), "cavi", seed, dropout, elbo, stopped_by)
    return Fit(data.users, data.items, data.matrix, _scorer(posterior), posterior, training)


def _default_chains(data: Interactions) -> int:
    work = data.matrix.nnz + _ROW_WORK * (data.n_users + data.n_items)
    return max(1, min(_MOST_DEFAULT_CHAINS, _DEFAULT_WORK // work))


def _popularity(seen: sp.csr_array) -> FactorScorer:
    shares = np.bincount(seen.indices, minlength=seen.shape[1]) / seen.shape[0]
    return FactorScorer(np.ones((seen.shape[0], 1), np.float32), shares[:, None].astype(np.float32))


def _scorer(posterior: Posterior) -> FactorScorer:
    return FactorScorer.average(posterior["user_factors"].mean, posterior["item_factors"].mean)


def _validator(held_out: HeldOut) -> Validator:
    sample = held_out.thin(_VALIDATION_USERS)
    return lambda posterior: ranking_scores(_scorer(posterior), sample, 10)["ndcg"]
