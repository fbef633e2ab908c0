"""`probrec demo`: the main job from end to end, on a simulated shop or a public set."""

import time
from typing import Any

import numpy as np

import probrec as pr
from probrec.data.interactions import Interactions

_PEOPLE = 3
_LENGTH = 5
_METRICS = ("ndcg", "precision", "recall", "coverage")


def run_demo(name: str | None) -> None:
    data = (pr.datasets.load(name) if name else pr.datasets.shop()).binary()
    origin = f"{name} ({pr.datasets.SOURCES[name].credit})" if name else "A simulated shop"
    print(f"{origin}: {data.summary()}.")
    train, test = pr.split(data)
    start = time.perf_counter()
    fit = pr.fit(pr.models.HPF(), train)
    print(f"Fitted 80% of the rows in {time.perf_counter() - start:.1f} s, {fit.training}.")

    for user in np.intersect1d(train.user_index, test.user_index)[:_PEOPLE]:
        _show_list(fit, user, train, test)

    print("\nOn the other 20%" + "".join(f"{metric + '@10':>14}" for metric in _METRICS))
    for label, model in (("HPF", fit), ("popularity", pr.fit(pr.models.Popular(), train))):
        scores = pr.evaluate(model, test, metrics=_METRICS)
        print(f"{label:16}" + "".join(f"{scores[metric + '@10']:14.3f}" for metric in _METRICS))


def _show_list(fit: Any, user: int, train: Interactions, test: Interactions) -> None:
    def title(item: str) -> str:
        return item if train.titles is None else train.titles[item] or item

    had, later = (part.items.ids[part.item_index[part.user_index == user]] for part in (train, test))
    more = f"; and {len(had) - _LENGTH} more" if len(had) > _LENGTH else ""
    print(f"\nUser {train.users.ids[user]} has: {'; '.join(map(title, had[:_LENGTH]))}{more}")
    for row in fit.recommend(train.users.ids[user], _LENGTH).itertuples():
        print(
            f"  {row.rank}. {title(row.item)}{'  (a hit: it is in the held-out rows)' * (row.item in later)}"
        )
