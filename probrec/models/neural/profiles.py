"""ProfileDNN's profiles. Each is made from sums over ratings, so that one rating can be taken out again.

Ratings are standardised, and a high one is above 0. An item's sums are those of the four `rating_terms`. A
user's go on with the sum of their high items' vectors, and then that of their low items'.
"""

import numpy as np
import scipy.sparse as sp

from probrec.models.neural.layers import Array

# The columns of the sums
_COUNT = slice(0, 1)
_HIGH_COUNT = slice(1, 2)
_TOTALS = slice(2, 4)  # of the ratings, and of their offsets
_VECTORS = slice(4, None)

_PRIOR_RATINGS = 4.0  # a mean rating is shrunk as if by so many ratings of 0
_PRIOR_VECTORS = 2  # and a mean vector by so many vectors of 0
_STATISTICS = 3


def user_width(dimensions: int) -> int:
    return _STATISTICS + 2 * dimensions


def item_width(dimensions: int) -> int:
    return _STATISTICS + dimensions


def shrunk_means(ratings: sp.coo_array) -> np.ndarray:
    """The mean of each row's ratings."""
    n_rows = ratings.shape[0]
    totals = np.bincount(ratings.row, ratings.data, n_rows)
    counts = np.bincount(ratings.row, minlength=n_rows)
    return (totals / (counts + _PRIOR_RATINGS)).astype(np.float32)


def rating_terms(ratings: Array, other_means: Array) -> Array:
    """For each rating: 1, whether it is high, itself, and its offset from the other side's mean."""
    xp = ratings.__array_namespace__()
    return xp.stack([xp.ones_like(ratings), ratings > 0, ratings, ratings - other_means], axis=1)


def user_terms(ratings: Array, vectors: Array, item_means: Array) -> Array:
    """What each rating adds to its user's sums."""
    xp = ratings.__array_namespace__()
    is_high = (ratings > 0)[:, None]
    return xp.concat([rating_terms(ratings, item_means), vectors * is_high, vectors * ~is_high], axis=1)


def item_sums(ratings: sp.coo_array, user_means: np.ndarray) -> np.ndarray:
    return _row_sums(ratings.T, user_means)


def user_sums(ratings: sp.coo_array, vectors: np.ndarray, item_means: np.ndarray) -> np.ndarray:
    """The sums of `user_terms`, which would take ratings × dimensions to write out."""
    is_high = ratings.data > 0
    high = sp.coo_array((is_high, ratings.coords), ratings.shape)
    low = sp.coo_array((~is_high, ratings.coords), ratings.shape)
    return np.hstack([_row_sums(ratings, item_means), high @ vectors, low @ vectors])


def _row_sums(ratings: sp.coo_array, column_means: np.ndarray) -> np.ndarray:
    terms = rating_terms(ratings.data, column_means[ratings.col])
    sums = [np.bincount(ratings.row, term, ratings.shape[0]) for term in terms.T]
    return np.stack(sums, axis=1, dtype=np.float32)


def of_users(sums: Array) -> Array:
    """Their statistics, the mean vector of their high items, and that of their low items."""
    xp = sums.__array_namespace__()
    high_sum, low_sum = xp.split(sums[:, _VECTORS], 2, axis=1)
    high_count = sums[:, _HIGH_COUNT]
    low_count = sums[:, _COUNT] - high_count
    high = high_sum / (high_count + _PRIOR_VECTORS)
    low = low_sum / (low_count + _PRIOR_VECTORS)
    return xp.concat([_statistics(sums), _enlarged(high), _enlarged(low)], axis=1)


def of_items(sums: Array, vectors: Array) -> Array:
    """Their statistics and their vectors."""
    xp = sums.__array_namespace__()
    return xp.concat([_statistics(sums), _enlarged(vectors)], axis=1)


def _statistics(sums: Array) -> Array:
    """The mean rating, the mean offset, and how little is known. The factors bring each to about 1."""
    xp = sums.__array_namespace__()
    counts = sums[:, _COUNT] + _PRIOR_RATINGS
    return xp.concat([4 * sums[:, _TOTALS] / counts, 2 * counts**-0.5], axis=1)


def _enlarged(vectors: Array) -> Array:
    """The entries of a vector of length 1 are brought to about 1."""
    return vectors.shape[1] ** 0.5 * vectors
