"""A data scientist's job: the retail log's lists, an update, reading 10M rows, and one list at a time."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import in_new_process, installed, median_seconds, ndcg, public_split, timed
from probrec.models import HPF, LDA, WMF, Popular
from probrec.serving import storage


def retail():
    train, test = pr.split(pr.datasets.load("online-retail"), by="time")
    return [
        round(ndcg(pr.fit(*case[:2], **case[2]), test), 4)
        for case in ((Popular(), train, {}), (HPF(), train, {}), (HPF(), train, {"bulk": np.inf}))
    ]


def save_old(model, path):
    train, test = public_split("ml-1m", 1)
    pr.fit(model, pr.split(train, 0.05, seed=2)[0]).save(path)
    return ndcg(pr.load(path), test)


def update(path):
    train, test = public_split("ml-1m", 1)
    seconds, fit = timed(pr.load(path).update, pr.split(train, 0.05, seed=2)[1])
    return seconds, ndcg(fit, test)


def refit(model):
    train, test = public_split("ml-1m", 1)
    seconds, fit = timed(pr.fit, model, train)
    return seconds, ndcg(fit, test)


def log_bytes(path):
    """In the model file, for each row of the retail log and of ML-1M."""
    sizes = []
    for name in ("online-retail", "ml-1m"):
        fit = pr.fit(Popular(), pr.datasets.load(name))
        fit.save(path)
        sizes.append(round(storage.read(path)[1]["log"].nbytes / len(fit.log), 1))
    return sizes


def reading(path, prefix):
    rng, rows = np.random.default_rng(0), 10_000_000
    users, items = (pd.Series(rng.integers(size, size=rows)).astype(str) for size in (500_000, 50_000))
    pd.DataFrame({"user": prefix + users, "item": prefix + items, "value": rng.integers(1, 6, rows)}).to_csv(
        path, index=False
    )

    def with_pandas():
        frame = pd.read_csv(path, engine="pyarrow")
        return pd.factorize(frame["user"]), pd.factorize(frame["item"])

    return median_seconds(lambda: pr.read(path), 3), median_seconds(with_pandas, 3)


def one_list(name):
    """µs for a known and a new user: HPF and WMF as arrays and in a frame, implicit, and its row ready."""
    from implicit.cpu.als import AlternatingLeastSquares

    train = public_split(name)[0]
    users = np.random.default_rng(0).integers(train.n_users, size=300)
    rows, ids = [sp.csr_matrix(train.matrix[[user]]) for user in users], train.users.ids[users].tolist()
    histories, calls = [train.items.ids[row.indices].tolist() for row in rows], []
    for fit in (pr.fit(model, train, chains=1, steps=5) for model in (HPF(64), WMF(64))):
        calls += [
            lambda n, fit=fit: fit.recommend_one(ids[n]),
            lambda n, fit=fit: fit.recommend_one(history=histories[n]),
            lambda n, fit=fit: fit.recommend(ids[n]),
            lambda n, fit=fit: fit.recommend(history=histories[n]),
        ]
    with warnings.catch_warnings(action="ignore"):
        peer = AlternatingLeastSquares(64, regularization=30)
    peer.user_factors, peer.item_factors = fit.scorer.user_factors, fit.scorer.item_factors
    seen, width = sp.csr_matrix(train.matrix), (1, train.n_items)
    calls += [
        lambda n: peer.recommend(users[n], seen[users[n]]),
        lambda n: peer.recommend(
            0, sp.csr_matrix((rows[n].data, rows[n].indices, rows[n].indptr), width), recalculate_user=True
        ),
        *(
            lambda n, new=new: peer.recommend(users[n], rows[n], recalculate_user=new)
            for new in (False, True)
        ),
    ]
    return [round(1e6 * np.median([timed(call, n)[0] for n in range(len(users))])) for call in calls]


def main():
    print("Retail, nDCG@10 of popularity, HPF, and HPF on raw quantities:", in_new_process(retail))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file")
        for model in (HPF(), LDA(), WMF()):
            before, (seconds, score) = in_new_process(save_old, model, path), in_new_process(update, path)
            whole, best = in_new_process(refit, model)
            print(
                f"{model.name}: {before:.4f}, updated {score:.4f} in {seconds:.2f} s,",
                f"refit {best:.4f} in {whole:.2f} s",
            )
        print("Bytes a row of the log, for the retail set and ML-1M:", in_new_process(log_bytes, path))
        for prefix in ("", "id"):
            ours, theirs = in_new_process(reading, path, prefix)
            print(f"10M rows, ids as {prefix}17: {ours:.2f} s, pandas {theirs:.2f} s ({ours / theirs:.2f}×)")
    for name in ("ml-1m", "gowalla") * installed("implicit"):
        print(
            f"One list on {name}, µs, known and new: HPF, its frame, WMF, its frame, implicit, row ready",
            in_new_process(one_list, name),
        )
