"""The scorer of a stack of models."""

from dataclasses import dataclass

import numpy as np

from probrec.serving.scorers import Scorer


@dataclass(frozen=True)
class StackScorer(Scorer):
    """Ranks by a weighted sum of its members' standard scores. Its `predictors`, if any, give the ratings."""

    kind = "stack"

    members: list[Scorer]
    weights: list[float]
    predictors: list[Scorer]
    predictor_weights: list[float]

    @property
    def shape(self) -> tuple[int, int]:
        (shape,) = {scorer.shape for scorer in (*self.members, *self.predictors)}
        return shape

    @property
    def gives_ratings(self) -> bool:
        return bool(self.predictors)

    def scores(self, users: np.ndarray) -> np.ndarray:
        total = np.zeros((1, 1), np.float32)
        for member, weight in zip(self.members, self.weights, strict=True):
            total = total + weight * standard_scores(member, users)
        return total

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.predictors:
            return super().predict(users, items)
        predictions = [predictor.predict(users, items) for predictor in self.predictors]
        return np.array(self.predictor_weights, np.float32) @ predictions


def standard_scores(scorer: Scorer, users: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a deviation of 1 for each user."""
    scores = scorer.scores(users)
    scores -= scores.mean(1, keepdims=True)
    deviations = np.sqrt(np.vecdot(scores, scores) / scores.shape[1])
    return scores / (deviations[:, None] + np.float32(1e-20))
