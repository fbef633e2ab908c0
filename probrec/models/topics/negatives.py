"""negLDA's samplers, which pick the items that each user is taken to dislike."""

from collections.abc import Callable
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
from probrec.serving.scorers import Scorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones, entry_rows, row_means, with_data
from probrec.sparse.similarity import Similarities

SAMPLERS = ("similarity", "mf", "random", "popular", "low")

_SCORES_PER_BLOCK = 1 << 25
_PEARSON_SHRINKAGE = 25.0
_MIN_POPULARITY = 1e-6  # keeps the waiting time of an unused item finite

# From some users to a new array of those users × items. The items with the lowest scores are picked.
Scores = Callable[[np.ndarray], np.ndarray]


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
        picked = _lowest_unused(scores_of, data.matrix, sampler.negatives_per_item, rng)
    if not picked.nnz:
        raise InputError(f"The sampler {sampler.name!r} finds no negative items in this data.")
    return Interactions.from_sparse(picked, feedback="counts")


def _rated_below_mean(ratings: sp.csr_array) -> sp.csr_array:
    is_low = ratings.data < row_means(ratings)[entry_rows(ratings)]
    low = with_data(ratings, is_low.astype(np.float32)).copy()  # dropping zeros rewrites the indices
    low.eliminate_zeros()
    return low


def _lowest_unused(
    scores_of: Scores, values: sp.csr_array, negatives_per_item: float, rng: np.random.Generator
) -> sp.csr_array:
    """Each user's unused items with the lowest scores, up to half of them. Users are taken in blocks."""
    n_users, n_items = values.shape
    n_used = np.diff(values.indptr)
    half_of_unused = (n_items - n_used) // 2
    n_wanted = np.minimum(np.ceil(negatives_per_item * n_used), half_of_unused).astype(int)
    blocks = []
    for users in row_blocks(np.arange(n_users), n_items, _SCORES_PER_BLOCK):
        scores = scores_of(users)
        scores[as_ones(values[users]).nonzero()] = np.inf
        blocks.append(_lowest(scores, n_wanted[users], rng))
    return sp.vstack(blocks, format="csr")


def _lowest(scores: np.ndarray, n_wanted: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    """1 at the lowest `n_wanted` scores of each row."""
    shuffled = rng.permutation(scores.shape[1])  # so that ties fall at random
    columns = []
    for row, count in zip(scores, n_wanted, strict=True):
        places = np.argpartition(row[shuffled], count)[:count]
        columns.append(shuffled[places])
    indptr = np.append(0, np.cumsum(n_wanted))
    ones = np.ones(indptr[-1], np.float32)
    return sp.csr_array((ones, np.concatenate(columns), indptr), scores.shape)


def _scores(sampler: Sampler, data: Interactions, options: FitOptions, rng: np.random.Generator) -> Scores:
    if sampler.name == "mf":
        return _fit_factorization(data, options).scores
    if sampler.name == "similarity":
        return partial(_summed_similarities, data.matrix, sampler.similarity)
    if sampler.name == "popular":
        popularity = as_ones(data.matrix).sum(axis=0)
        return partial(_waiting_times, popularity + _MIN_POPULARITY, rng)
    return partial(_waiting_times, np.ones(data.n_items, np.float32), rng)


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


def _waiting_times(rates: np.ndarray, rng: np.random.Generator, users: np.ndarray) -> np.ndarray:
    """The first items to arrive are a sample without replacement, with chances in proportion to `rates`."""
    return rng.standard_exponential((len(users), len(rates)), np.float32) / rates
