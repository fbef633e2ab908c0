"""The baseline that every model should beat."""

from dataclasses import dataclass

import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import Trained
from probrec.models.neighbours.base import DirectModel
from probrec.models.neighbours.results import Popularity
from probrec.sparse.csr import as_ones


@dataclass(frozen=True)
class Popular(DirectModel):
    """The same list for everyone: items by their share of users."""

    name = "popular"
    result_kind = Popularity

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        shares = as_ones(data.matrix).sum(axis=0) / np.float32(data.n_users)
        return Trained(self, Popularity.of(data.n_users, shares[:, None]))
