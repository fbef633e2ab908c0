"""negLDA's documents: the items that each user is taken to dislike. Users are taken a block at a time."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from probrec.models.topics.lda import NegLDA
from probrec.serving.scorers import FactorScorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones, row_means, with_data
from probrec.sparse.similarity import Similarities

_SCORES_A_BLOCK = 1 << 25
_PEARSON_SHRINKAGE = 25.0


def negative_documents(
    model: NegLDA, values: sp.csr_array, fit_mf: Callable[[], FactorScorer], rng: np.random.Generator
) -> sp.csr_array:
    lengths, (n_users, n_items) = np.diff(values.indptr), values.shape
    if model.sampler == "low":
        low = with_data(values, values.data < np.repeat(row_means(values), lengths)).astype(np.float32)
        low.eliminate_zeros()
        return low
    liking, parts = _liking(model, values, fit_mf, rng), []
    wanted = np.minimum(np.ceil(model.negatives * lengths), (n_items - lengths) // 2).astype(int)
    for users in row_blocks(np.arange(n_users), n_items, _SCORES_A_BLOCK):
        scores, order = liking(users), rng.permutation(n_items)  # so that ties fall at random
        scores[as_ones(values[users]).nonzero()] = np.inf
        chosen = [
            order[np.argpartition(row[order], n)[:n]] for row, n in zip(scores, wanted[users], strict=True)
        ]
        starts = np.append(0, np.cumsum(wanted[users]))
        parts.append(
            sp.csr_array((np.ones(starts[-1], np.float32), np.concatenate(chosen), starts), scores.shape)
        )
    return sp.vstack(parts, format="csr")


def _liking(
    model: NegLDA, values: sp.csr_array, fit_mf: Callable[[], FactorScorer], rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Users × items, lowest for the items to pick."""
    if model.sampler == "mf":
        return fit_mf().scores
    if model.sampler != "similarity":
        chances = (
            as_ones(values).sum(axis=0) + 1e-6
            if model.sampler == "popular"
            else np.ones(values.shape[1], "f")
        )
        return lambda users: rng.standard_exponential((len(users), len(chances)), np.float32) / chances

    def by_similarity(users: np.ndarray) -> np.ndarray:
        scores, rows = np.empty((len(users), values.shape[1]), np.float32), values[users]
        shrinkage = _PEARSON_SHRINKAGE * (model.similarity == "pearson")
        similarities = Similarities(values.T.tocsr(), model.similarity, shrinkage)
        for items in similarities.blocks():
            scores[:, items] = rows @ similarities(items).T
        return scores

    return by_similarity
