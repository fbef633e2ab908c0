"""Ranking models beside their peers, each in a new process: seconds to fit, and nDCG@10."""

import warnings

import numpy as np
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import (
    in_new_process,
    installed,
    ndcg,
    ndcg_of_factors,
    public_split,
    scorer_as_fit,
    timed,
)
from probrec.models import BPR, EASE, LDA, WMF, ItemKNN
from probrec.serving.scorers import ProductScorer


def ours(name, seed, model, options):
    import optax  # noqa: F401  imports are not timed

    train, test = public_split(name)
    seconds, fit = timed(pr.fit, model, train, seed=seed, progress=False, **options)
    return seconds, ndcg(fit, test)


def implicit(name, seed, kind, settings):
    import implicit
    from threadpoolctl import threadpool_limits

    train, test = public_split(name)
    kinds = {"als": implicit.als.AlternatingLeastSquares, "bpr": implicit.bpr.BayesianPersonalizedRanking}
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):  # as it advises
        model = (
            kinds[kind](random_state=seed, **settings)
            if kind in kinds
            else implicit.nearest_neighbours.CosineRecommender(**settings)
        )
        seconds, _ = timed(model.fit, sp.csr_matrix(train.matrix), show_progress=False)
    if kind in kinds:
        return seconds, ndcg_of_factors(model.user_factors, model.item_factors, train, test)
    scorer = ProductScorer(train.matrix, sp.csr_array(model.similarity, dtype=np.float32))
    return seconds, ndcg(scorer_as_fit(scorer, train), test)


def tomotopy(name, seed, kind, settings):
    import tomotopy

    train, test = public_split(name)
    model = tomotopy.LDAModel(seed=seed, **settings)
    for items in np.split(train.matrix.indices, train.matrix.indptr[1:-1]):
        model.add_doc(items.astype(str))
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = timed(model.train, 500)
    topics = np.zeros((train.n_items, model.k))
    topics[list(map(int, model.used_vocabs))] = np.transpose(
        [model.get_topic_word_dist(k) for k in range(model.k)]
    )
    return seconds, ndcg_of_factors([doc.get_topic_dist() for doc in model.docs], topics, train, test)


def numpy(name, seed, kind, settings):
    train, test = public_split(name)

    def textbook():
        inverse = np.linalg.inv(
            (train.matrix.T @ train.matrix).toarray() + settings["ridge"] * np.eye(train.n_items)
        )
        return np.eye(train.n_items) - inverse / np.diag(inverse)

    seconds, weights = timed(textbook)
    return seconds, ndcg_of_factors(train.matrix.toarray(), weights.T, train, test)


# Data, our model and options, the peer and its settings.
CONTESTS = [
    ("ml-1m", LDA(50), {"chains": 2}, tomotopy, "lda", {"k": 50}),
    ("ml-1m", WMF(64, 30, 0.5), {}, implicit, "als", {"factors": 64, "regularization": 30, "alpha": 1.5}),
    ("gowalla", WMF(64, 30, 29), {}, implicit, "als", {"factors": 64, "regularization": 30, "alpha": 30}),
    ("ml-1m", BPR(64), {}, implicit, "bpr", {"factors": 63}),  # it adds a column for biases
    ("gowalla", BPR(64), {}, implicit, "bpr", {"factors": 63}),
    ("ml-1m", ItemKNN(99), {}, implicit, "cosine", {"K": 100}),  # it counts an item among its neighbours
    ("ml-1m", EASE(1000), {}, numpy, "ease", {"ridge": 1000}),
]


def main():
    for name, model, options, peer, kind, settings in CONTESTS:
        seeds = range(1, 6 if model.name == "wmf" else 2)  # there the race is short and close
        seconds, score = np.median([in_new_process(ours, name, s, model, options) for s in seeds], axis=0)
        line = f"{name:8} {model.name:9} {seconds:5.2f} s  {score:.4f}"
        if installed(peer.__name__):
            theirs, their_score = np.median(
                [in_new_process(peer, name, s, kind, settings) for s in seeds], axis=0
            )
            line += f"  | {peer.__name__:9} {theirs:6.2f} s ({theirs / seconds:.1f}×)  {their_score:.4f}"
        print(line, flush=True)
