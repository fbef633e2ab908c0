"""ML-1M, 50 factors, one chain. Each fit runs in a new process; only imports and reading are not timed."""

import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import SEEDS, in_new_process, installed, ndcg, ndcg_of_factors, public_split, timed

FACTORS, PEER_SWEEPS = 50, 100


def ours(seed):
    train, test = public_split("ml-1m")
    seconds, fit = timed(pr.fit, pr.models.HPF(FACTORS), train, chains=1, seed=seed, progress=False)
    return seconds, ndcg(fit, test)


def hpfrec(seed):
    from hpfrec import HPF

    train, test = public_split("ml-1m")
    rows = pd.DataFrame({"UserId": train.user_index, "ItemId": train.item_index, "Count": train.values})
    settings = {"maxiter": PEER_SWEEPS, "stop_crit": "maxiter", "check_every": None, "reindex": False}
    model = HPF(k=FACTORS, random_seed=seed, verbose=False, **settings)
    seconds, _ = timed(model.fit, rows)
    return seconds, ndcg_of_factors(model.Theta, model.Beta, train, test)


def sklearn(seed):
    from sklearn.decomposition import NMF

    train, test = public_split("ml-1m")
    settings = {"beta_loss": "kullback-leibler", "solver": "mu", "max_iter": PEER_SWEEPS, "tol": 0}
    model = NMF(FACTORS, init="random", random_state=seed, **settings)
    with warnings.catch_warnings(action="ignore"):
        seconds, users = timed(model.fit_transform, sp.csr_matrix(train.matrix))  # float32, its faster type
    return seconds, ndcg_of_factors(users, model.components_.T, train, test)


def main():
    contenders = [ours, *(peer for peer in (hpfrec, sklearn) if installed(peer.__name__))]
    # Seed by seed, so that a busy minute on the machine falls on all alike.
    runs = np.array([[in_new_process(contender, seed) for contender in contenders] for seed in SEEDS])
    means = runs.mean(axis=0)
    for contender, (seconds, score), each in zip(contenders, means, runs[..., 0].T, strict=True):
        print(
            f"{contender.__name__:8} {seconds:6.2f} s {each.round(2)}  {seconds / means[0, 0]:5.1f}× ours  "
            f"nDCG@10 {score:.4f} (ours {means[0, 1] / score - 1:+.1%})"
        )
