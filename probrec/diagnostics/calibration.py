"""Are predicted probabilities and intervals borne out by held-out rows?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy  # it imports the slow scipy.stats on first use
import scipy.sparse as sp

from probrec.diagnostics.predictive import Array, Likelihood, on_one_pair, pair_rates
from probrec.serving.results import FactorPosterior
from probrec.serving.uncertainty import Rates

_MAX_PAIRS = 25_000_000
_DRAWS = 24
_BAND_EDGES = np.array([1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3])
_ACTIVITY_THIRDS = ("low", "middle", "high")

Groups = dict[str, np.ndarray]  # by name, a mask of users


class Calibration(NamedTuple):
    """Both are split by thirds of the users' training activity, and for "all"."""

    probabilities: pd.DataFrame  # by band of P(count > 0): pairs, predicted, observed
    totals: pd.DataFrame  # users, predicted, observed, covered, covered_exactly


class _Forecast(NamedTuple):
    """The posterior predictive of the held-out counts."""

    probability: np.ndarray  # users × items: P(count > 0)
    total_mean: np.ndarray  # by user
    total_variance: np.ndarray


def calibrate(
    result: FactorPosterior,
    likelihood: Likelihood,
    train: sp.csr_array,
    test: sp.csr_array,
    interval: float,
    seed: int,
) -> Calibration:
    """The rates are scaled to the test part's size. On large data, a random sample of users is scored."""
    rng = np.random.default_rng(seed)
    scale = float(test.sum() / train.sum())
    pairs_repeat = train.multiply(test).count_nonzero() > 0

    n_users, n_items = train.shape
    max_users = max(1, _MAX_PAIRS // n_items)
    users = np.sort(rng.permutation(n_users)[:max_users])
    train = train[users]
    test = test[users]
    rates = Rates(result.rates.theta.rows(users), result.rates.beta)
    forecast = _forecast(rates, likelihood, scale, result.is_signed, rng)

    # A split of distinct pairs can put no training pair in the test part.
    is_possible = np.ones(train.shape, bool) if pairs_repeat else ~(train > 0).toarray()
    groups = _activity_groups(train)
    return Calibration(
        _probability_table(forecast.probability, (test > 0).toarray(), is_possible, groups),
        _totals_table(_coverage(forecast, test.sum(axis=1), interval), groups),
    )


def _forecast(
    rates: Rates, likelihood: Likelihood, scale: float, is_signed: bool, rng: np.random.Generator
) -> _Forecast:
    @jax.jit
    def add_draw(probability: jax.Array, theta: Array, beta: Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        # A signed score is no rate that could be scaled, so each pair is kept with that chance instead.
        kept = scale if is_signed else 1.0
        pairs = on_one_pair(likelihood)
        scores = pair_rates(scale / kept * theta, beta, is_signed)
        counts = pairs.pair(scores)
        probability_of_use = -kept * jnp.expm1(pairs.pair_log_prob(scores, jnp.zeros(()), None))
        variances = kept * counts.variance + max(kept * (1 - kept), 0) * counts.mean**2
        return probability + probability_of_use / _DRAWS, kept * counts.mean.sum(1), variances.sum(1)

    n_users = rates.theta.shape[1]
    n_items = rates.beta.shape[1]
    probability = jnp.zeros((n_users, n_items))
    means = np.empty((_DRAWS, n_users))
    variances = np.empty((_DRAWS, n_users))
    for draw in range(_DRAWS):
        factors = rates.draw(rng)
        probability, means[draw], variances[draw] = add_draw(
            probability, factors.user_factors, factors.item_factors
        )
    total_variance = variances.mean(0) + means.var(0, ddof=1)
    return _Forecast(np.asarray(probability), means.mean(0), total_variance)


def _activity_groups(train: sp.csr_array) -> Groups:
    """With fewer than three users, the empty thirds are left out."""
    ranks = scipy.stats.rankdata(train.sum(axis=1), "ordinal").astype(int) - 1
    thirds = 3 * ranks // len(ranks)
    return {name: thirds == third for third, name in enumerate(_ACTIVITY_THIRDS) if third in thirds}


def _probability_table(
    probability: np.ndarray, is_used: np.ndarray, is_possible: np.ndarray, groups: Groups
) -> pd.DataFrame:
    sums = {}
    for name, is_member in groups.items():
        is_scored = is_possible & is_member[:, None]
        sums[name] = _sums_by_band(probability[is_scored], is_used[is_scored])
    sums["all"] = pd.concat(sums).groupby("band").sum()

    table = pd.concat(sums, names=["activity"])
    table["predicted"] /= table["pairs"]
    table["observed"] /= table["pairs"]
    return table


def _sums_by_band(probability: np.ndarray, is_used: np.ndarray) -> pd.DataFrame:
    """A band is named for its upper edge."""
    bands = pd.Index([*_BAND_EDGES, 1.0], name="band")
    band = np.searchsorted(_BAND_EDGES.astype(np.float32), probability)
    sums = {
        "pairs": np.bincount(band, minlength=len(bands)),
        "predicted": np.bincount(band, probability, minlength=len(bands)),
        "observed": np.bincount(band, is_used, minlength=len(bands)),
    }
    return pd.DataFrame(sums, bands).query("pairs > 0")


def _coverage(forecast: _Forecast, totals: np.ndarray, interval: float) -> pd.DataFrame:
    """Whether each user's total is in the interval of the negative binomial with the forecast's moments.

    Whole-number bounds hold more than their share, so `covered_exactly` counts a total on a bound in part.
    """
    mean = forecast.total_mean
    odds = np.maximum(forecast.total_variance / mean - 1, 1e-6)
    distribution = scipy.stats.nbinom(mean / odds, 1 / (1 + odds))
    below = distribution.cdf(np.round(totals) - 1)
    up_to = distribution.cdf(np.round(totals))

    tail = (1 - interval) / 2
    overlap = np.minimum(up_to, 1 - tail) - np.maximum(below, tail)
    mass_inside = np.maximum(overlap, 0)
    columns = {
        "predicted": mean,
        "observed": totals,
        "covered": mass_inside > 0,
        "covered_exactly": mass_inside / np.maximum(up_to - below, 1e-300),
    }
    return pd.DataFrame(columns)


def _totals_table(by_user: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    members = {name: by_user[is_member] for name, is_member in groups.items()}
    members["all"] = by_user
    rows = {name: {"users": len(users), **users.mean()} for name, users in members.items()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("activity")
