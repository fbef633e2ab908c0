"""The neural models' scorers, which need no Flax."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from probrec.serving.scorers import FactorScorer, RatingScorer, Scorer
from probrec.sparse.blocks import row_blocks

_UNITS_A_BLOCK = 1 << 17


@dataclass(frozen=True)
class PairScorer(Scorer):
    """A product of factors, plus layers on the sum of a user's and an item's part. Axis 0 is the chain."""

    kind: ClassVar[str] = "pairs"

    product: FactorScorer
    user_hidden: np.ndarray
    item_hidden: np.ndarray
    kernels: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str
    bounds: np.ndarray | None

    @property
    def shape(self) -> tuple[int, int]:
        (shape,) = {self.product.shape, (self.user_hidden.shape[1], self.item_hidden.shape[1])}
        return shape

    @property
    def rating_range(self) -> np.ndarray | None:
        return self.bounds

    def scores(self, users: np.ndarray) -> np.ndarray:
        scores = self.product.scores(users)
        for row, user in zip(scores, users, strict=True):
            row += self._layers(self.user_hidden[:, [user]] + self.item_hidden)
        return scores

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions = self.product.predict(users, items)
        for some in row_blocks(np.arange(len(users)), self.user_hidden.shape[2], _UNITS_A_BLOCK):
            predictions[some] += self._layers(
                self.user_hidden[:, users[some]] + self.item_hidden[:, items[some]]
            )
        return predictions if self.bounds is None else predictions.clip(*self.bounds)

    def _layers(self, hidden: np.ndarray) -> np.ndarray:
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            hidden = (np.maximum(hidden, 0) if self.activation == "relu" else expit(hidden)) @ kernel + bias[
                :, None
            ]
        return hidden[..., 0].mean(0)


def network_scorer(model: Any, sites: dict[str, np.ndarray]) -> Any:
    """From the means of a neural model's sites."""
    mean, spread, *bounds = sites.get("ratings.scale", np.array([[0, 1]], np.float32))[0]
    users, items = sites["user_factors"], sites["item_factors"]
    user_ones, item_ones = (np.ones((*x.shape[:2], 1), np.float32) for x in (users, items))
    if "user_bias" in sites:
        users, items = np.dstack([users, sites["user_bias"]]), np.dstack([items, item_ones])
    items = np.dstack([spread * items, spread * sites.get("item_bias", 0) + mean * item_ones])
    product = FactorScorer.average(np.dstack([users, user_ones]), items)
    if "user_hidden" not in sites:
        return (
            RatingScorer(product.user_factors, product.item_factors, np.array(bounds)) if bounds else product
        )
    kernels, biases = (
        [sites[f"network$params.layers.{n}.{part}"] for n in range(3)] for part in ("kernel", "bias")
    )
    kernels[-1], biases[-1] = spread * kernels[-1], spread * biases[-1]
    hidden = sites["user_hidden"], sites["item_hidden"]
    return PairScorer(
        product, *hidden, kernels, biases, model.activation, np.array(bounds) if bounds else None
    )
