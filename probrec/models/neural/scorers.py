"""The neural models' scorers, from the sites that a fit's summary gives. Those have the chain as axis 0."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probrec.models.gaussian.scale import SCALE_SITE, Scale, rating_bounds
from probrec.models.neural.layers import HOST_ACTIVATIONS, PAIR_LAYERS, Dense, pair_layers
from probrec.serving.posterior import Posterior
from probrec.serving.scorers import FactorScorer, RatingScorer, Scorer, side_by_side
from probrec.sparse.blocks import row_blocks

_UNITS_PER_BLOCK = 1 << 17


@dataclass(frozen=True)
class PairScorer(Scorer):
    """A product of factors, plus layers on the sum of a user's and an item's hidden units."""

    kind = "pairs"

    product: FactorScorer
    user_hidden: np.ndarray  # chains × users × width
    item_hidden: np.ndarray  # chains × items × width
    kernels: list[np.ndarray]  # by layer
    biases: list[np.ndarray]
    activation: str
    bounds: np.ndarray | None  # the lowest and the highest rating

    @classmethod
    def of(cls, posterior: Posterior, activation: str) -> Self:
        spread = _scale(posterior).spread
        layers = [Dense.saved(posterior, f"layers.{number}") for number in range(PAIR_LAYERS)]
        last = layers.pop()
        layers.append(Dense(spread * last.kernel, spread * last.bias))
        return cls(
            product=_product(posterior),
            user_hidden=posterior["user_hidden"].mean,
            item_hidden=posterior["item_hidden"].mean,
            kernels=[layer.kernel for layer in layers],
            biases=[layer.bias for layer in layers],
            activation=activation,
            bounds=rating_bounds(posterior) if SCALE_SITE in posterior else None,
        )

    @property
    def shape(self) -> tuple[int, int]:
        if self.product.shape != (self.user_hidden.shape[1], self.item_hidden.shape[1]):
            raise ValueError("the factors and the hidden units differ in length")
        return self.product.shape

    @property
    def rating_range(self) -> np.ndarray | None:
        return self.bounds

    def scores(self, users: np.ndarray) -> np.ndarray:
        scores = self.product.scores(users)
        for row, user in enumerate(users):
            scores[row] += self._layers(self.user_hidden[:, [user]] + self.item_hidden)
        return scores

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions = self.product.predict(users, items)
        width = self.user_hidden.shape[2]
        for block in row_blocks(np.arange(len(users)), width, _UNITS_PER_BLOCK):
            hidden = self.user_hidden[:, users[block]] + self.item_hidden[:, items[block]]
            predictions[block] += self._layers(hidden)
        return predictions if self.bounds is None else predictions.clip(*self.bounds)

    def _layers(self, hidden: np.ndarray) -> np.ndarray:
        """From chains × pairs × width to the chains' mean output for each pair."""
        layers = [Dense(kernel, bias) for kernel, bias in zip(self.kernels, self.biases, strict=True)]
        return pair_layers(layers, HOST_ACTIVATIONS[self.activation], hidden).mean(0)


def factor_scorer(posterior: Posterior) -> FactorScorer:
    """For a model whose score is a product of factors, plus any biases."""
    product = _product(posterior)
    if SCALE_SITE not in posterior:
        return product
    return RatingScorer(product.user_factors, product.item_factors, rating_bounds(posterior))


def with_users(product: FactorScorer, users: Posterior) -> FactorScorer:
    """The product for other users, from their sites. The items' side is shared."""
    return replace(product, user_factors=side_by_side(user_vectors(users)))


def _product(posterior: Posterior) -> FactorScorer:
    """score = mean + spread × (user factors · item factors + user bias + item bias), as one dot product."""
    return FactorScorer.average(user_vectors(posterior), item_vectors(posterior))


def user_vectors(posterior: Posterior) -> np.ndarray:
    """The factors, any bias, and a 1."""
    factors = posterior["user_factors"].mean
    columns = [factors]
    if "user_bias" in posterior:
        columns.append(posterior["user_bias"].mean)
    columns.append(_ones_beside(factors))
    return np.concatenate(columns, axis=2)


def item_vectors(posterior: Posterior) -> np.ndarray:
    """What each of a user's columns is multiplied by."""
    scale = _scale(posterior)
    factors = posterior["item_factors"].mean
    ones = _ones_beside(factors)
    columns = [scale.spread * factors]
    if "user_bias" in posterior:
        columns.append(scale.spread * ones)
    offsets = scale.mean * ones
    if "item_bias" in posterior:
        offsets = offsets + scale.spread * posterior["item_bias"].mean
    columns.append(offsets)
    return np.concatenate(columns, axis=2)


def _scale(posterior: Posterior) -> Scale:
    """A network's output is a standardised rating, or else a score that stays as it is."""
    return Scale.in_posterior(posterior) if SCALE_SITE in posterior else Scale(mean=0.0, spread=1.0)


def _ones_beside(factors: np.ndarray) -> np.ndarray:
    chains, rows, _ = factors.shape
    return np.ones((chains, rows, 1), np.float32)
