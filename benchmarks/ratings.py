"""Rating models beside their peers, each in a new process: seconds to fit and predict, and RMSE."""

import io
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import distinct_pairs, in_new_process, installed, timed
from probrec.models import MF, Bias, ItemKNN


def ours(train, test, model):
    return pr.fit(model, train, seed=1, progress=False).predict(test)["prediction"]


def surprise(train, test, kind):
    import surprise

    similarity = {"name": "pearson", "user_based": False}
    model = {
        "bias": surprise.BaselineOnly(verbose=False),
        "knn": surprise.KNNWithMeans(sim_options=similarity, verbose=False),
        "svd": surprise.SVD(random_state=1),
    }[kind]
    reader = surprise.Reader(rating_scale=(train.values.min(), train.values.max()))
    rows = pd.DataFrame({"user": train.user_index, "item": train.item_index, "value": train.values})
    model.fit(surprise.Dataset.load_from_df(rows, reader).build_full_trainset())
    return [
        model.predict(*pair).est
        for pair in zip(test.user_index.tolist(), test.item_index.tolist(), strict=True)
    ]


def myfm(train, test, rank):
    import myfm

    def one_hot(part):
        eyes = (sp.identity(size, format="csr") for size in part.matrix.shape)
        return sp.hstack([next(eyes)[part.user_index], next(eyes)[part.item_index]], format="csr")

    model = myfm.MyFMRegressor(rank=rank, random_seed=1)
    with redirect_stderr(io.StringIO()):  # its progress bar
        model.fit(
            one_hot(train), train.values.astype(float), n_iter=100, group_shapes=list(train.matrix.shape)
        )
    return model.predict(one_hot(test)).clip(train.values.min(), train.values.max())


def measure(name, contender, setting):
    train, test = pr.split(distinct_pairs(name))
    seconds, predictions = timed(contender, train, test, setting)
    return seconds, pr.metrics.rmse(test.values, np.asarray(predictions))


CONTESTS = [
    ("bias", Bias(), surprise, "bias"),
    ("item-knn", ItemKNN(shrinkage=0), surprise, "knn"),
    ("mf, at the mode", MF(bayesian=False), surprise, "svd"),
    ("mf", MF(), myfm, 16),
]


def main():
    for name in ("ml-100k", "filmtrust", "ml-1m"):
        for label, model, peer, setting in CONTESTS:
            seconds, error = in_new_process(measure, name, ours, model)
            line = f"{name:10}{label:16}{seconds:5.2f} s  {error:.4f}"
            if installed(peer.__name__):
                theirs, their_error = in_new_process(measure, name, peer, setting)
                line += f"  | {peer.__name__:9}{theirs:6.2f} s ({theirs / seconds:.1f}×)  {their_error:.4f}"
            print(line, flush=True)
