"""Skip-gram beside gensim: seconds, and two measures of the neighbours' quality."""

import numpy as np

import probrec as pr
from benchmarks.harness import in_new_process, installed, ndcg_of_factors, public_split, timed


def ours(train, epochs):
    import probrec.inference.svi.networks  # imports are not timed
    import probrec.models.zoo  # noqa: F401

    seconds, fit = timed(pr.fit, pr.models.SkipGram(), train, steps=epochs, progress=False)
    return seconds, fit.posterior["item_factors"].mean[0]


def gensim(train, epochs):
    """Its window is bounded, so each user's items are shuffled."""
    from gensim.models import Word2Vec

    rng, matrix = np.random.default_rng(0), train.matrix
    users = [rng.permutation(items).tolist() for items in np.split(matrix.indices, matrix.indptr[1:-1])]
    seconds, model = timed(Word2Vec, users, sg=1, negative=5, min_count=1, epochs=epochs, workers=2)
    vectors = np.zeros((train.n_items, 100))
    vectors[model.wv.index_to_key] = model.wv.vectors - model.wv.vectors.mean(0)
    return seconds, vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)


def measure(name, contender, epochs):
    """Also the genres that an item shares with its ten nearest, and the nDCG@10 of users' mean vectors."""
    train, test = public_split(name)
    seconds, vectors = contender(train, epochs)
    used, cosines = train.used_items, vectors @ vectors.T
    genres = train.label_rows("item").toarray()[used] > 0
    nearest = genres[np.argsort(-cosines[np.ix_(used, used)])[:, 1:11]]
    shared = (nearest & genres[:, None]).sum(2) / np.maximum((nearest | genres[:, None]).sum(2), 1)
    return seconds, shared.mean(), ndcg_of_factors(train.matrix @ vectors, vectors, train, test)


def main():
    for name in ("ml-100k", "ml-1m"):
        for contender, epochs in [(ours, None), *[(gensim, n) for n in (2, 5, 15)] * installed("gensim")]:
            seconds, shared, score = in_new_process(measure, name, contender, epochs)
            print(
                f"{name:8} {contender.__name__:7}{epochs or '':>3} {seconds:5.2f} s ",
                f"Jaccard {shared:.3f}  {score:.3f}",
            )
