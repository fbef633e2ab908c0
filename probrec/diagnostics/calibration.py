"""Are predicted probabilities and intervals borne out by held-out rows?"""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy import stats

from probrec.diagnostics.predictive import Likelihood, pair_rates
from probrec.serving.uncertainty import Rates

_MOST_PAIRS = 25_000_000
_DRAWS = 24
_EDGES = np.array([1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3])
_ACTIVITY = ("low", "middle", "high")


class Calibration(NamedTuple):
    """Both are split by thirds of the users' training activity, and for "all"."""

    probabilities: pd.DataFrame  # by band of P(count > 0): pairs, predicted, observed
    totals: pd.DataFrame  # users, predicted, observed, covered, covered_exactly


def calibrate(
    rates: Rates, likelihood: Likelihood, train: sp.csr_array, test: sp.csr_array, interval: float, seed: int
) -> Calibration:
    rng, scale = np.random.default_rng(seed), float(test.sum() / train.sum())
    users = np.sort(rng.permutation(train.shape[0])[: max(1, _MOST_PAIRS // train.shape[1])])
    # A split of distinct pairs can put no training pair in the test part.
    pairs_repeat = train.multiply(test).count_nonzero() > 0
    train, test, rates = train[users], test[users], Rates(rates.theta.rows(users), rates.beta)

    @jax.jit
    def add_draw(chance: jax.Array, theta: jax.Array, beta: jax.Array) -> tuple[jax.Array, ...]:
        pair = likelihood(theta, beta).pair(pair_rates(scale * theta, beta))
        return chance - jax.numpy.expm1(pair.log_prob(0.0)) / _DRAWS, pair.mean.sum(1), pair.variance.sum(1)

    chance, totals = jax.numpy.zeros(train.shape), []
    for _ in range(_DRAWS):
        factors = rates.draw(rng)
        chance, *moments = add_draw(chance, factors.user_factors, factors.item_factors)
        totals.append(jax.device_get(moments))
    means, variances = np.moveaxis(np.array(totals, float), 1, 0)

    thirds = 3 * (stats.rankdata(train.sum(axis=1), "ordinal").astype(int) - 1) // len(users)
    groups = {name: thirds == third for third, name in enumerate(_ACTIVITY) if third in thirds}
    possible = np.ones(train.shape, bool) if pairs_repeat else (train > 0).toarray() ^ True
    used, chances = (test > 0).toarray(), np.asarray(chance)
    bands = pd.concat(
        {
            name: _bands(chances[rows][possible[rows]], used[rows][possible[rows]])
            for name, rows in groups.items()
        },
        names=["activity"],
    )
    bands = pd.concat([bands, pd.concat({"all": bands.groupby("band").sum()}, names=["activity"])])
    bands[["predicted", "observed"]] = bands[["predicted", "observed"]].div(bands["pairs"], axis=0)

    by_user = _coverage(means.mean(0), variances.mean(0) + means.var(0, ddof=1), test.sum(axis=1), interval)
    groups["all"] = thirds >= 0
    summary = {name: {"users": rows.sum(), **by_user[rows].mean()} for name, rows in groups.items()}
    return Calibration(bands, pd.DataFrame.from_dict(summary, "index").rename_axis("activity"))


def _bands(chance: np.ndarray, used: np.ndarray) -> pd.DataFrame:
    band = np.searchsorted(_EDGES.astype(np.float32), chance)
    sums = {"pairs": None, "predicted": chance, "observed": used}
    frame = pd.DataFrame({name: np.bincount(band, x, len(_EDGES) + 1) for name, x in sums.items()})
    return frame.set_axis(pd.Index([*_EDGES, 1.0], name="band")).query("pairs > 0")


def _coverage(mean: np.ndarray, variance: np.ndarray, observed: np.ndarray, interval: float) -> pd.DataFrame:
    """By the negative binomial of these moments.

    Whole-number bounds hold more than their share, so `covered_exactly` counts a total on a bound in part.
    """
    odds = np.maximum(variance / mean - 1, 1e-6)
    total, tail = stats.nbinom(mean / odds, 1 / (1 + odds)), (1 - interval) / 2
    below, up_to = total.cdf(np.round(observed) - 1), total.cdf(np.round(observed))
    inside = np.maximum(np.minimum(up_to, 1 - tail) - np.maximum(below, tail), 0)
    exactly = inside / np.maximum(up_to - below, 1e-300)
    return pd.DataFrame(
        {"predicted": mean, "observed": observed, "covered": inside > 0, "covered_exactly": exactly}
    )
