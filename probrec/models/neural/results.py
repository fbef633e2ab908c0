"""The neural models' kinds of result. Those that read a user's history serve new users, in NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from probrec.models.gaussian.results import RidgeFactors
from probrec.models.gaussian.scale import Scale
from probrec.models.neural import profiles, scorers
from probrec.models.neural.layers import (
    NETWORK_SITE,
    Coder,
    Dense,
    RatingsBranch,
    profile_tower,
    relu,
    saved_weight,
)
from probrec.models.neural.scorers import PairScorer, with_users
from probrec.serving.histories import Histories
from probrec.serving.posterior import Point, Posterior
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones, entry_rows


@dataclass(frozen=True, eq=False, repr=False)
class Network(Result):
    """A network's weights, and what it made of each user and item."""

    kind = "network"

    @property
    def sides(self) -> Mapping[str, str]:
        return {"user_factors": "user", "item_factors": "item"}

    def factors(self) -> FactorScorer | None:
        if "item_vectors" in self.posterior:  # ProfileDNN's, from skip-gram, which all its chains share
            vectors = self.posterior["item_vectors"].mean[0]
            return FactorScorer(vectors, vectors)
        item_factors = self.posterior["item_factors"].mean
        if not item_factors.size:
            return None
        return FactorScorer.average(self.posterior["user_factors"].mean, item_factors)


@dataclass(frozen=True, eq=False, repr=False)
class _UserFactors(Network):
    """The score is a product, in which a user's factors are a function of their history."""

    scorer: FactorScorer

    def _with_user_factors(self, factors: np.ndarray) -> Self:
        users: Posterior = {"user_factors": Point(factors)}
        return replace(self, scorer=with_users(self.scorer, users), posterior=self.posterior | users)


@dataclass(frozen=True, eq=False, repr=False)
class MeanVectors(_UserFactors):
    """Skip-gram's: a user is the mean of their items' vectors."""

    kind = "mean-vectors"

    def fold_in(self, histories: Histories) -> Self:
        vectors = self.posterior["item_factors"].mean
        return self._with_user_factors(mean_vectors(histories.to_csr(), vectors))


def mean_vectors(values: sp.csr_array, vectors: np.ndarray) -> np.ndarray:
    """Chains × users × dimensions, from users × items and chains × items × dimensions."""
    used = as_ones(values)
    lengths = np.maximum(np.diff(values.indptr), 1).astype(np.float32)
    return np.stack([used @ chain / lengths[:, None] for chain in vectors])


@dataclass(frozen=True, eq=False, repr=False)
class Codes(_UserFactors):
    """The autoencoder's: a user is the code of their 0/1 row."""

    kind = "codes"

    def fold_in(self, histories: Histories) -> Self:
        used = as_ones(histories.to_csr())
        item_side = self.posterior["item_side"].mean
        blocks = row_blocks(np.arange(histories.n_users), histories.n_items)
        codes = [self._coder(used[block].toarray(), item_side) for block in blocks]
        return self._with_user_factors(np.concatenate(codes, axis=1))

    @cached_property
    def _coder(self) -> Coder[np.ndarray]:
        posterior = self.posterior
        ratings = None
        if f"{NETWORK_SITE}.coder.ratings.embedding" in posterior:
            ratings = RatingsBranch(
                embedding=saved_weight(posterior, "coder.ratings.embedding"),
                narrow=Dense.saved(posterior, "coder.inner.0"),
                widen=Dense.saved(posterior, "coder.inner.1"),
            )
        side = Dense.saved(posterior, "coder.side") if posterior["item_side"].mean.size else None
        return Coder(ratings, side, Dense.saved(posterior, "coder.encoder"), relu)


@dataclass(frozen=True, eq=False, repr=False)
class Profiles(Network):
    """ProfileDNN's: a user is what the tower makes of their profile."""

    kind = "profiles"

    scorer: PairScorer

    def fold_in(self, histories: Histories) -> Self:
        layer = Dense.saved(self.posterior, "user.of_numbers")
        width = self.scorer.user_hidden.shape[2]
        side = profile_tower(layer, self._profiles(histories.to_csr()), width)
        users: Posterior = {site: Point(value) for site, value in side.sites("user").items()}
        product = with_users(self.scorer.product, users)
        scorer = replace(self.scorer, product=product, user_hidden=users["user_hidden"].mean)
        return replace(self, scorer=scorer, posterior=self.posterior | users)

    def _profiles(self, values: sp.csr_array) -> np.ndarray:
        """Users × numbers. All the chains share the scale, the vectors and the items' means."""
        standard = Scale.in_posterior(self.posterior).standard(values.data)
        ratings = sp.coo_array((standard, (entry_rows(values), values.indices)), values.shape)
        vectors = self.posterior["item_vectors"].mean[0]
        item_means = self.posterior["item_means"].mean[0]
        return np.asarray(profiles.of_users(profiles.user_sums(ratings, vectors, item_means)))


@dataclass(frozen=True, eq=False, repr=False)
class ConvolvedFactors(RidgeFactors):
    """ConvMF's: a user is a ridge regression. An update leaves the items with their text."""

    kind = "convolved-factors"
    updated_sides = ("user",)

    @classmethod
    def of(
        cls, scorer: FactorScorer, posterior: Posterior, user_precision: float, confidence: float | None
    ) -> Self:
        precisions = {"user_factors": float(user_precision)}
        return cls(scorer, precisions, None if confidence is None else float(confidence), posterior=posterior)

    @classmethod
    def user_vectors(cls, posterior: Posterior) -> np.ndarray:
        return scorers.user_vectors(posterior)

    @classmethod
    def item_vectors(cls, posterior: Posterior) -> np.ndarray:
        return scorers.item_vectors(posterior)
