"""What a `Fit` holds."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.feedback import likings
from probrec.data.log import Log
from probrec.data.packing import PackedLog
from probrec.data.vocabulary import Vocabulary
from probrec.models.gaussian.mf_engine import rating_scorer
from probrec.models.gaussian.wmf_engine import point_scorer
from probrec.models.neural.base import Neural
from probrec.models.neural.scorers import network_scorer
from probrec.serving.posterior import Posterior, Structure, means
from probrec.serving.ranking import Fallback
from probrec.serving.scorers import FactorScorer
from probrec.serving.situations import Situations
from probrec.serving.training import Training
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


def popularity_of(liked: sp.csr_array) -> np.ndarray:
    """Each item's share of the users."""
    return np.bincount(liked.indices, minlength=liked.shape[1]).astype(np.float32) / np.float32(
        liked.shape[0]
    )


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
    stored_log: Log | PackedLog | None = None
    side_tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # as in `Interactions`
    popularity: np.ndarray | None = None  # for users with no rows. With none, the model lists for them too
    unsaved: dict[str, Any] = field(default_factory=dict)  # the options of `fit` that are code, or devices
    # For the file that it was loaded from: the checksum, and the rows in its log. Its updates share this.
    versions: dict[Path, tuple[int | None, int]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """For pickle: without what is cached, or an optimiser, as these hold local functions."""
        return {part.name: getattr(self, part.name) for part in fields(self)} | {"unsaved": {}}

    @cached_property
    def log(self) -> Log:
        """Every row that was read, with its time, and before returns were netted."""
        assert self.stored_log is not None
        return self.stored_log.unpacked() if isinstance(self.stored_log, PackedLog) else self.stored_log

    @cached_property
    def evidence(self) -> sp.csr_array:
        """The training values that the model learned from. A low rating is seen, but is none of them."""
        return likings(self.observed, self.training.like_threshold if self.training.learns_likings else None)

    @cached_property
    def fallback(self) -> Fallback | None:
        is_cold = np.diff(self.evidence.indptr) == 0
        return Fallback(is_cold, self.popularity) if self.popularity is not None and is_cold.any() else None

    def __repr__(self) -> str:
        return f"Fit({self.training}; {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def elbo(self) -> list[np.ndarray]:
        """For each chain, the ELBO after each step."""
        return [np.array(trace) for trace in self.training.elbo]

    @property
    def item_totals(self) -> np.ndarray:
        return self.evidence.sum(axis=0)
