"""What the values mean: counts or ratings, which ratings are likings, and which counts are bulk orders."""

import math
import re

import numpy as np
import scipy.sparse as sp

from probrec.data.columns import COUNT_NAMES, RATING_NAMES, plain

FEEDBACK = ("counts", "ratings")
LARGEST_VALUE = 1e12
_MAX_SAMPLE = 1_000_000

_HINTS_OF_RATINGS = r"rate|(review)?score|grade|vote|overall|mark"
_MIN_RATINGS = 50  # to tell ratings by their values alone, in a column whose name gives no hint

_MIN_BULK_LIMIT = 50.0
_MIN_COUNTS_FOR_PACKS = 500
# The spread of the counts is their 99th percentile over their median.
_MILD_SPREAD = 5
_WIDE_SPREAD = 10


def feedback_of_name(name: object) -> str | None:
    """What a column of this name holds, if the name says."""
    if re.fullmatch(RATING_NAMES, plain(name)):
        return "ratings"
    if re.fullmatch(COUNT_NAMES, plain(name)):
        return "counts"
    return None


def decide_feedback(name: object, values: np.ndarray) -> str:
    """By the column's name or, if that does not say, by its values. With no header the name is a number."""
    feedback = feedback_of_name(name)
    if feedback is not None:
        return feedback
    return "ratings" if _look_like_ratings(name, _sample(values).astype(float)) else "counts"


def midpoint(ratings: np.ndarray) -> float:
    """The scale's middle. One with negative ratings is centred on 0; any other starts at 1 or below."""
    low = float(ratings.min(initial=1))
    high = float(ratings.max(initial=0))
    return 0.0 if low < 0 else (low + high) / 2


def liking_strengths(ratings: np.ndarray, threshold: float) -> np.ndarray:
    """A liking counts as its rating, raised where the scale needs it to be positive. Others count 0."""
    lift = np.float32(0 if threshold > 0 else 1 - threshold)
    return np.where(ratings >= np.float32(threshold), ratings + lift, np.float32(0))


def likings(ratings: sp.csr_array, threshold: float | None) -> sp.csr_array:
    """The strengths of the likings alone. With no threshold the values are counts, and stay as they are."""
    if threshold is None:
        return ratings
    liked = ratings.copy()
    liked.data = liking_strengths(ratings.data, threshold)
    liked.eliminate_zeros()
    return liked


def bulk_limit(counts: np.ndarray, may_be_packs: bool) -> float:
    """Ten times the 99th percentile, and at least 50. For pack sizes it falls to 1 as their spread grows."""
    counts = _sample(counts)
    median, high = np.quantile(counts, [0.5, 0.99], method="lower").tolist()
    limit = max(_MIN_BULK_LIMIT, 10 * high)
    if not may_be_packs or len(counts) < _MIN_COUNTS_FOR_PACKS:
        return limit
    # The wideness goes from 0 at a mild spread to 1 at a wide one.
    wideness = np.interp(math.log(high / median), np.log([_MILD_SPREAD, _WIDE_SPREAD]), [0, 1])
    if wideness == 0:
        return limit
    return float(round(limit ** (1 - wideness)))


def capped(counts: np.ndarray, limit: float) -> np.ndarray:
    """A limit of 1 counts each pair once, however small its count."""
    if limit == 1:
        return np.sign(counts)
    return np.minimum(counts, np.float32(limit))


def _sample(values: np.ndarray) -> np.ndarray:
    stride = 1 + len(values) // _MAX_SAMPLE
    return values[::stride]


def _look_like_ratings(name: object, values: np.ndarray) -> bool:
    """The less the column's name hints at ratings, the more evidence the values must give."""
    if not len(values) or not np.isfinite(values).all():
        return False
    low = values.min()
    high = values.max()
    if low == high:
        return False
    # Most counts lie near the lowest, and most ratings do not.
    relative_mean = (values.mean() - low) / (high - low)
    is_signed_scale = -10 <= low < 0 < high <= 10 and low <= -high / 2
    is_star_scale = low >= 0 and high <= 10 and not (2 * values % 1).any()  # in whole or half stars

    if re.fullmatch(_HINTS_OF_RATINGS, plain(name)):
        is_percentage = low >= 0 and high <= 100 and relative_mean >= 0.5
        return is_signed_scale or is_star_scale or is_percentage
    if isinstance(name, int):  # The table has no header.
        if is_signed_scale:
            return bool((values % 1).any())  # Whole numbers could be purchases and returns.
        return is_star_scale and high >= 4 and relative_mean >= 0.4
    standard_error = values.std() / (high - low) / math.sqrt(len(values))
    is_top_heavy = len(values) >= _MIN_RATINGS and relative_mean > max(0.55, 0.5 + 3 * standard_error)
    return is_star_scale and high in (4, 5, 10) and is_top_heavy
