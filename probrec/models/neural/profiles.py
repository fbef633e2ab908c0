"""ProfileDNN's profiles. Each is made from sums over ratings, so that one rating can be taken out again.

Ratings are standardised, and a high one is above 0.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

_PRIOR_COUNT = 4.0


def shrunk_means(owners: np.ndarray, ratings: np.ndarray, size: int) -> np.ndarray:
    totals, counts = (np.bincount(owners, x, size) for x in (ratings, None))
    return (totals / (counts + _PRIOR_COUNT)).astype(np.float32)


def rating_terms(ratings: Any, other_means: Any) -> Any:
    """1, whether it is high, the rating, and its offset from the other side's mean."""
    xp = ratings.__array_namespace__()
    return xp.stack([xp.ones_like(ratings), ratings > 0, ratings, ratings - other_means], axis=1)


def user_terms(ratings: Any, vectors: Any, item_means: Any) -> Any:
    is_high = (ratings > 0)[:, None]
    parts = [rating_terms(ratings, item_means), vectors * is_high, vectors * ~is_high]
    return ratings.__array_namespace__().concat(parts, axis=1)


def item_sums(
    users: Any, items: Any, ratings: np.ndarray, n_items: int, user_means: np.ndarray
) -> np.ndarray:
    terms = rating_terms(ratings, user_means[users])
    return np.stack([np.bincount(items, x, n_items) for x in terms.T], 1, dtype=np.float32)


def user_sums(
    users: Any, items: Any, ratings: np.ndarray, n_users: int, vectors: np.ndarray, item_means: np.ndarray
) -> np.ndarray:
    """Of `user_terms`, which would take ratings × dimensions to write out."""
    shape = n_users, len(vectors)
    high, low = (sp.coo_array((x, (users, items)), shape) @ vectors for x in (ratings > 0, ratings <= 0))
    return np.hstack([item_sums(items, users, ratings, n_users, item_means), high, low])


def of_user(sums: Any) -> Any:
    xp, dimensions = sums.__array_namespace__(), (sums.shape[1] - 4) // 2
    high, low = (
        sums[:, 4 : 4 + dimensions] / (sums[:, 1:2] + 2),
        sums[:, 4 + dimensions :] / (sums[:, :1] - sums[:, 1:2] + 2),
    )
    return xp.concat([_means(sums), dimensions**0.5 * high, dimensions**0.5 * low], axis=1)


def of_item(sums: Any, vectors: Any) -> Any:
    return sums.__array_namespace__().concat([_means(sums), vectors.shape[1] ** 0.5 * vectors], axis=1)


def _means(sums: Any) -> Any:
    """The two means, and how little is known."""
    counts = sums[:, :1] + _PRIOR_COUNT
    return sums.__array_namespace__().concat([4 * sums[:, 2:4] / counts, 2 * counts**-0.5], axis=1)
