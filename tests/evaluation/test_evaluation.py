import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.evaluation import metrics


def hits(k, *ranks):
    return np.isin(np.arange(1, k + 1), ranks)[None]


def frame(*pairs):
    return pr.read(pd.DataFrame([tuple(pair) for pair in pairs], columns=["user", "item"]))


def test_worked_examples():
    one, three = np.array([1]), np.array([3])
    assert metrics.precision(hits(10, 1), one) == 0.1
    assert metrics.recall(hits(10, 1), one) == 1
    assert metrics.ndcg(hits(10, 2), one) == pytest.approx(0.6309, abs=1e-4)
    assert metrics.ndcg(hits(2, 1, 2), three) == pytest.approx(1)
    assert metrics.average_precision(hits(5, 1, 3), three) == pytest.approx((1 + 2 / 3) / 3)
    assert metrics.hit_rate(hits(5), one) == 0
    assert metrics.auc(np.array([2, 0]), np.array([2, 1])) == 0.375
    assert metrics.coverage(np.array([[0, -1], [0, 2]]), 4) == 0.5


def test_every_metric_equals_a_plain_loop(shop, shop_fit):
    seen, truth = (part.matrix.toarray() for part in shop)
    rates = shop_fit.scorer.user_factors.astype(float) @ shop_fit.scorer.item_factors.T
    rows, listed = [], set()
    for user in np.flatnonzero(truth.any(1)):
        relevant = set(np.flatnonzero(truth[user]))
        top = [item for item in np.argsort(-rates[user]) if not seen[user, item]][:5]
        ranks = [rank for rank, item in enumerate(top, 1) if item in relevant]
        most = min(5, len(relevant))
        positive, negative = rates[user][truth[user] > 0], rates[user][truth[user] + seen[user] == 0]
        listed.update(top)
        rows.append(
            {
                "precision@5": len(ranks) / 5,
                "recall@5": len(ranks) / len(relevant),
                "ndcg@5": sum(1 / np.log2(r + 1) for r in ranks)
                / sum(1 / np.log2(r + 2) for r in range(most)),
                "map@5": sum(n / rank for n, rank in enumerate(ranks, 1)) / most,
                "hit_rate@5": float(bool(ranks)),
                "auc": stats.mannwhitneyu(positive, negative).statistic / len(positive) / len(negative),
            }
        )
    errors = (truth - rates)[truth > 0]
    expected = pd.DataFrame(rows).mean().to_dict() | {
        "coverage@5": len(listed) / truth.shape[1],
        "log_likelihood": stats.poisson.logpmf(truth, rates * truth.sum() / rates.sum()).sum() / len(errors),
        "cold_users": np.count_nonzero(truth.any(1) & ~seen.any(1)),
        "users": len(rows),
        "unknown_users": 0,
        "unknown_items": 0,
        "overlap": 0,
    }
    assert pr.evaluate(shop_fit, shop[1], k=5) == pytest.approx(expected, rel=1e-4)
    found = pr.evaluate(shop_fit, shop[1], metrics=["mae", "rmse"])
    assert [found["mae"], found["rmse"]] == pytest.approx(
        [np.abs(errors).mean(), np.sqrt(np.mean(errors**2))]
    )


def test_padding_earns_no_hit():
    fit = pr.fit(pr.models.Popular(), frame("ua", "va", "vb", "wc"))
    scores = pr.evaluate(fit, frame("uc", "vc"), k=10)
    assert (scores["precision@10"], scores["recall@10"]) == (0.1, 1)


def test_overlap_is_reported_or_can_be_hit():
    fit = pr.fit(pr.models.Popular(), frame("ua", "va", "vb"))
    scores = pr.evaluate(fit, frame("ua", "ub"), k=1)
    assert (scores["overlap"], scores["recall@1"]) == (1, 1)
    assert pr.evaluate(fit, frame("ua"), k=1, include_seen=True)["precision@1"] == 1
    with pytest.raises(pr.InputError, match="include_seen"):
        pr.evaluate(fit, frame("ua"))


def test_unknown_items_are_misses_and_unknown_users_are_counted():
    fit = pr.fit(pr.models.Popular(), frame((1, 1), (2, 1), (2, 2)))
    scores = pr.evaluate(fit, frame("12", "19", "82"))
    assert [scores[name] for name in ("recall@10", "users", "unknown_users", "unknown_items")] == [
        0.5,
        1,
        1,
        1,
    ]
    with pytest.raises(pr.InputError, match="None of the 1 test pairs"):
        pr.evaluate(fit, frame("xy"))


def test_popularity_gives_the_known_figure(public):
    train, test = pr.split(public("ml-100k").binary())
    assert pr.evaluate(pr.fit(pr.models.Popular(), train), test)["ndcg@10"] == pytest.approx(0.215, abs=1e-3)
