"""CiteULike-t, 50 factors, one chain: the cost of a sweep, and whole fits beside ctpfrec's defaults."""

import numpy as np
import pandas as pd

import probrec as pr
from benchmarks.harness import factors_as_fit, in_new_process, installed, public_split, sweep_seconds, timed
from probrec.models import CTMP, HPF, PFEP

FACTORS = 50


def recall(fit, test):
    return pr.evaluate(fit, test, k=50, metrics="recall")["recall@50"]


def sweeps(factors):
    train = public_split("citeulike-t")[0]
    train = train.without_unused_items().with_items(train.titles.iloc[train.used_items])
    return {model.name: sweep_seconds(model(factors), train) for model in (HPF, PFEP, CTMP)}


def ours(model):
    train, test = public_split("citeulike-t")
    seconds, fit = timed(pr.fit, model(FACTORS), train, chains=1, seed=1, progress=False)
    return seconds, recall(fit, test)


def ctpfrec():
    from ctpfrec import CTPF

    np.in1d = np.isin  # noqa: NPY201  it uses this name, which NumPy has dropped
    train, test = public_split("citeulike-t")
    words = CTMP().encode(train).words.tocoo()
    rows = pd.DataFrame({"UserId": train.user_index, "ItemId": train.item_index, "Count": train.values})
    bags = pd.DataFrame({"ItemId": words.row, "WordId": words.col, "Count": words.data})
    model = CTPF(k=FACTORS, random_seed=1, verbose=False, reindex=False, missing_items="include")
    seconds, _ = timed(model.fit, rows, bags)
    return seconds, recall(factors_as_fit(model.Eta, model.Theta + model.Epsilon, train), test)


def main():
    for factors in (FACTORS, 128):
        times = pd.DataFrame([in_new_process(sweeps, factors) for _ in range(3)]).median()
        print(
            f"{factors} factors:",
            *(f"{n} {1e3 * t:.1f} ms ({t / times['hpf']:.2f}×)" for n, t in times.items()),
        )
    runs = {model.name: in_new_process(ours, model) for model in (PFEP, CTMP)}
    if installed("ctpfrec"):
        runs["ctpfrec"] = in_new_process(ctpfrec)
    for name, (seconds, score) in runs.items():
        print(f"{name:8}{seconds:7.2f} s ({seconds / runs['pfep'][0]:.1f}×)  recall@50 {score:.4f}")
