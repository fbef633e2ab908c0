"""A variant serves users whom it never saw. How much worse are their lists than if it had trained on them?"""

import numpy as np
import numpyro.distributions as dist

import probrec as pr

MODEL = pr.models.HPF(20).with_priors(item_rate=dist.LogNormal(0.0, 1.0))


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    is_new = np.random.default_rng(seed).random(data.n_users) < 0.1
    histories = train.select(is_new[train.user_index])
    without_them = pr.fit(MODEL, train.select(~is_new[train.user_index]))
    as_new = without_them.recommend(history=histories)
    as_known = pr.fit(MODEL, train).recommend(as_new["user"].unique())
    return {"variant": ndcg(as_new, test), "as training users": ndcg(as_known, test)}


def ndcg(lists, test):
    rows = test.to_frame()
    hits = lists.merge(rows, on=["user", "item"], how="left")["value"].notna().to_numpy().reshape(-1, 10)
    relevant = rows["user"].value_counts().reindex(lists["user"].unique(), fill_value=0).to_numpy()
    return float(pr.metrics.ndcg(hits[relevant > 0], relevant[relevant > 0]).mean())


if __name__ == "__main__":
    print("nDCG@10 of a tenth of the users:", study(pr.datasets.load("ml-100k")))
