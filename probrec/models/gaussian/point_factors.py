"""What the engines of WMF and BPR share: point estimates of both sides' factors, under one Normal prior."""

import math
from typing import NamedTuple

import jax
import numpy as np

from probrec.serving.posterior import Point, Posterior


class Factors(NamedTuple):
    """Rows × factors. There may be rows of padding at the end."""

    users: jax.Array
    items: jax.Array

    def as_posterior(self, n_users: int, n_items: int) -> Posterior:
        return {
            "user_factors": Point(np.array(self.users)[None, :n_users]),
            "item_factors": Point(np.array(self.items)[None, :n_items]),
        }


def uniform_noise(rng: np.random.Generator, n_rows: int, factors: int, width: float) -> np.ndarray:
    """Rows × factors, from an interval of this width round 0."""
    return (rng.random((n_rows, factors), np.float32) - np.float32(0.5)) * np.float32(width)


def log_normaliser(n_rows: int, factors: int, precision: float) -> float:
    """The part of the log prior that does not depend on the factors."""
    return n_rows * factors * math.log(precision / (2 * math.pi)) / 2
