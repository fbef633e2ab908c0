"""negLDA's samplers, which pick the items that each user is taken to dislike."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.inference.options import FitOptions
from probrec.models.engines import run_engine
from probrec.models.gaussian.mf import MF
from probrec.models.gaussian.wmf import WMF
from probrec.models.topics.picking import Scores, lowest_unused, waiting_times
from probrec.serving.scorers import Scorer
from probrec.sparse.csr import as_ones, entry_rows, row_means, with_data
from probrec.sparse.similarity import Similarities

SAMPLERS = ("similarity", "mf", "random", "popular", "low")

_PEARSON_SHRINKAGE = 25.0
_MIN_POPULARITY = 1e-6  # keeps the waiting time of an unused item finite


class Sampler(NamedTuple):
    name: str  # one of `SAMPLERS`
    similarity: str
    negatives_per_item: float


def negative_documents(sampler: Sampler, data: Interactions, options: FitOptions) -> Interactions:
    """A count of 1 for each item that is picked. Of the options, only the seed and the tolerance matter."""
    if sampler.name == "low":
        picked = _rated_below_mean(data.matrix)
    else:
        rng = np.random.default_rng(options.seed)
        scores_of = _scores(sampler, data, options, rng)
        picked = lowest_unused(scores_of, data.matrix, sampler.negatives_per_item, rng)
    if not picked.nnz:
        raise InputError(f"The sampler {sampler.name!r} finds no negative items in this data.")
    return Interactions.from_sparse(picked, feedback="counts")


def _rated_below_mean(ratings: sp.csr_array) -> sp.csr_array:
    is_low = ratings.data < row_means(ratings)[entry_rows(ratings)]
    low = with_data(ratings, is_low.astype(np.float32)).copy()  # dropping zeros rewrites the indices
    low.eliminate_zeros()
    return low


def _scores(sampler: Sampler, data: Interactions, options: FitOptions, rng: np.random.Generator) -> Scores:
    if sampler.name == "mf":
        return _fit_factorization(data, options).scores
    if sampler.name == "similarity":
        return partial(_summed_similarities, data.matrix, sampler.similarity)
    if sampler.name == "popular":
        popularity = as_ones(data.matrix).sum(axis=0)
        return partial(waiting_times, popularity + _MIN_POPULARITY, rng)
    return partial(waiting_times, np.ones(data.n_items, np.float32), rng)


def _fit_factorization(data: Interactions, options: FitOptions) -> Scorer:
    """Values that are all equal tell MF nothing, so WMF is fitted to those."""
    values_differ = np.ptp(data.matrix.data) > 0
    model = MF(bayesian=False) if values_differ else WMF()
    quietly = FitOptions(seed=options.seed, tolerance=options.tolerance, progress=False)
    return run_engine(model, data, quietly).result.scorer


def _summed_similarities(values: sp.csr_array, kind: str, users: np.ndarray) -> np.ndarray:
    """Each item's similarities to a user's own items, weighted by the user's values."""
    shrinkage = _PEARSON_SHRINKAGE if kind == "pearson" else 0.0
    similarities = Similarities(values.T.tocsr(), kind, shrinkage)
    histories = values[users]
    scores = np.empty(histories.shape, np.float32)
    for items in similarities.blocks():
        scores[:, items] = histories @ similarities(items).T
    return scores
