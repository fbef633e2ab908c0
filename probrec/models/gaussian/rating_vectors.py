"""MF's sites as two vectors, whose dot product is the rating on its own scale.

    user: (factors,          spread × bias, 1)
    item: (spread × factors, 1,             spread × bias + mean)

Each function gives chains × rows × columns.
"""

import numpy as np

from probrec.models.gaussian.scale import Scale
from probrec.serving.posterior import Marginal, Normal, Posterior


def of_users(posterior: Posterior) -> Normal:
    scale = Scale.in_posterior(posterior)
    columns = []
    if "user_factors" in posterior:
        columns.append(_affine(posterior["user_factors"], times=1))
    if "user_bias" in posterior:
        bias = posterior["user_bias"]
        columns += [_affine(bias, times=scale.spread), _ones_like(bias)]
    return Normal.followed_by(*columns, axis=2)


def of_items(posterior: Posterior) -> Normal:
    scale = Scale.in_posterior(posterior)
    columns = []
    if "item_factors" in posterior:
        columns.append(_affine(posterior["item_factors"], times=scale.spread))
    if "item_bias" in posterior:
        bias = posterior["item_bias"]
        columns += [_ones_like(bias), _affine(bias, times=scale.spread, plus=scale.mean)]
    return Normal.followed_by(*columns, axis=2)


def _affine(site: Marginal, times: float, plus: float = 0) -> Normal:
    """A point counts as a Normal with no spread."""
    scale = site.scale if isinstance(site, Normal) else np.zeros_like(site.mean)
    return Normal(times * site.mean + plus, times * scale)


def _ones_like(site: Marginal) -> Normal:
    return _affine(site, times=0, plus=1)
