"""What the values mean: counts or ratings, which ratings are likings, and which counts are bulk orders."""

import math
import re

import numpy as np
import scipy.sparse as sp

from probrec.data.columns import COUNT_NAMES, RATING_NAMES, plain

FEEDBACK = ("counts", "ratings")
LARGEST_VALUE = 1e12
_SAMPLE = 1_000_000
_HINTS_OF_RATINGS = r"rate|(review)?score|grade|vote|overall|mark"
_FEWEST_RATINGS = 50  # to tell ratings by their values, against the name of their column
_LEAST_BULK, _FEWEST_COUNTS = 50.0, 500
_MILD_SPREAD, _WIDE_SPREAD = 5, 10  # the 99th percentile over the median


def feedback_of_name(name: object) -> str | None:
    if re.fullmatch(RATING_NAMES, plain(name)):
        return "ratings"
    return "counts" if re.fullmatch(COUNT_NAMES, plain(name)) else None


def decide_feedback(name: object, values: np.ndarray) -> str:
    """By the column's name or, if that does not say, by its values. With no header the name is a number."""
    if feedback := feedback_of_name(name):
        return feedback
    values = values[:: 1 + len(values) // _SAMPLE].astype(float)
    if not (len(values) and np.isfinite(values).all() and np.ptp(values)):
        return "counts"
    low, high = values.min(), values.max()
    # Most counts lie near the lowest, and most ratings do not.
    height = (values.mean() - low) / (high - low)
    is_signed_scale = -10 <= low < 0 < high <= 10 and low <= -high / 2
    is_scale = low >= 0 and high <= 10 and not (2 * values % 1).any()
    if re.fullmatch(_HINTS_OF_RATINGS, plain(name)):
        is_ratings = is_signed_scale or is_scale or (low >= 0 and high <= 100 and height >= 0.5)
    elif isinstance(name, int):
        has_fractions = (values % 1).any()
        is_ratings = (is_scale and high >= 4 and height >= 0.4) or (is_signed_scale and has_fractions)
    else:
        error = values.std() / (high - low) / math.sqrt(len(values))
        is_top_heavy = len(values) >= _FEWEST_RATINGS and height > max(0.55, 0.5 + 3 * error)
        is_ratings = is_scale and high in (4, 5, 10) and is_top_heavy
    return "ratings" if is_ratings else "counts"


def midpoint(ratings: np.ndarray) -> float:
    """Of the scale. One with negative ratings is centred on 0, and any other starts at 1 or below."""
    low, high = float(ratings.min(initial=1)), float(ratings.max(initial=0))
    return 0.0 if low < 0 else (low + high) / 2


def liking_strengths(ratings: np.ndarray, threshold: float) -> np.ndarray:
    """A liking counts as its rating, raised where the scale needs it to be positive. Others count 0."""
    lift = np.float32(0 if threshold > 0 else 1 - threshold)
    return np.where(ratings >= np.float32(threshold), ratings + lift, np.float32(0))


def likings(ratings: sp.csr_array, threshold: float | None) -> sp.csr_array:
    """With no threshold, the values are counts, and stay as they are."""
    if threshold is None:
        return ratings
    liked = ratings.copy()
    liked.data = liking_strengths(ratings.data, threshold)
    liked.eliminate_zeros()
    return liked


def bulk_limit(counts: np.ndarray, may_be_packs: bool) -> float:
    """Ten times the 99th percentile, and at least 50. For pack sizes it falls to 1 as their spread grows."""
    counts = counts[:: 1 + len(counts) // _SAMPLE]
    median, high = np.quantile(counts, [0.5, 0.99], method="lower").tolist()
    limit = max(_LEAST_BULK, 10 * high)
    if not may_be_packs or len(counts) < _FEWEST_COUNTS:
        return limit
    wideness = np.interp(math.log(high / median), np.log([_MILD_SPREAD, _WIDE_SPREAD]), [0, 1])
    return float(round(limit ** (1 - wideness))) if wideness else limit


def capped(counts: np.ndarray, limit: float) -> np.ndarray:
    """A limit of 1 counts each pair once, however small its count."""
    return np.sign(counts) if limit == 1 else np.minimum(counts, np.float32(limit))
