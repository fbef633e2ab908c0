"""`probrec demo`: the main job from end to end, on a simulated shop or a public set."""

import time

import numpy as np
import pandas as pd

from probrec import datasets
from probrec.api import fitting
from probrec.api.evaluate import evaluate
from probrec.api.fit import Fit
from probrec.data.interactions import Interactions
from probrec.data.splits import split
from probrec.models.neighbours.popular import Popular
from probrec.models.poisson.hpf import HPF

_PEOPLE = 3
_LENGTH = 5
_METRICS = ("ndcg", "precision", "recall", "coverage")


def run_demo(name: str | None) -> None:
    data = (datasets.load(name) if name else datasets.shop()).binary()
    origin = f"{name} ({datasets.SOURCES[name].credit})" if name else "A simulated shop"
    print(f"{origin}: {data.summary()}.")
    train, test = split(data)
    start = time.perf_counter()
    fit = fitting.fit(HPF(), train)
    print(f"Fitted 80% of the rows in {time.perf_counter() - start:.1f} s, {fit.training}.")

    for user in np.intersect1d(train.user_index, test.user_index)[:_PEOPLE]:
        _show_list(fit, user, train, test)

    print("\nOn the other 20%" + "".join(f"{metric + '@10':>14}" for metric in _METRICS))
    baseline = fitting.fit(Popular(), train)
    for label, model in (("HPF", fit), ("popularity", baseline)):
        scores = evaluate(model, test, metrics=_METRICS)
        print(f"{label:16}" + "".join(f"{scores[metric + '@10']:14.3f}" for metric in _METRICS))


def _show_list(fit: Fit, user: int, train: Interactions, test: Interactions) -> None:
    def title(item: str) -> str:
        return item if train.titles is None else train.titles[item] or item

    had = _items_of(user, train)
    later = _items_of(user, test)
    more = f"; and {len(had) - _LENGTH} more" if len(had) > _LENGTH else ""
    print(f"\nUser {train.users.ids[user]} has: {'; '.join(map(title, had[:_LENGTH]))}{more}")
    for row in fit.recommend(train.users.ids[user], _LENGTH).itertuples():
        hit = "  (a hit: it is in the held-out rows)" if row.item in later else ""
        print(f"  {row.rank}. {title(row.item)}{hit}")


def _items_of(user: int, rows: Interactions) -> pd.Index:
    return rows.items.ids[rows.item_index[rows.user_index == user]]
