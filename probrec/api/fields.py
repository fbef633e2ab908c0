"""What a `Fit` holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.training import Training
from probrec.data.vocabulary import Vocabulary
from probrec.inference.als import point_scorer
from probrec.inference.gibbs import rating_scorer
from probrec.inference.posterior import Posterior, Structure, means
from probrec.models.neural import Neural
from probrec.serving.network_scorers import network_scorer
from probrec.serving.scorers import FactorScorer
from probrec.serving.situations import Situations
from probrec.text.item_text import ItemText


def mean_scorer(posterior: Posterior, structure: Structure) -> FactorScorer:
    return FactorScorer.average(*(posterior[site].mean for site in structure.factor_sites))


def sites_scorer(model: Any, posterior: Posterior, structure: Structure | None) -> Any:
    """Of any model whose posterior holds its users and items."""
    if structure:
        return mean_scorer(posterior, structure)
    if isinstance(model, Neural):
        return network_scorer(model, means(posterior))
    return (rating_scorer if "ratings.scale" in posterior else point_scorer)(posterior)


@dataclass(frozen=True, eq=False, repr=False)
class FitFields:
    users: Vocabulary
    items: Vocabulary
    observed: sp.csr_array  # the training values
    scorer: Any
    posterior: Posterior
    training: Training
    structure: Structure | None = None
    titles: pd.Series | None = None
    model: Any = None  # never saved: a built-in one is made again from its settings
    text: ItemText | None = None
    context: Situations | None = None

    def __repr__(self) -> str:
        return f"Fit({self.training}; {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def elbo(self) -> list[np.ndarray]:
        """For each chain, the ELBO after each step."""
        return [np.array(trace) for trace in self.training.elbo]

    @property
    def item_totals(self) -> np.ndarray:
        return self.observed.sum(axis=0)
