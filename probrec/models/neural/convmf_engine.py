"""ConvMF's step: ridge solves for the users and the items, and then a pass of SVI for the network."""

from typing import Any, NamedTuple

import jax
import numpy as np

from probrec.inference.svi.networks import NetworkSVI
from probrec.models.gaussian.wmf_engine import improve
from probrec.serving.posterior import Point, Posterior

_SOLVER_STEPS = 3


class State(NamedTuple):
    network: Any
    theta: jax.Array
    beta: jax.Array


class ConvMFAscent(NetworkSVI):
    model: Any

    def first_weights(self, rng: np.random.Generator) -> Any:
        weights = super().first_weights(rng)
        weights["words"]["embedding"] += np.asarray(self.inputs["words"])
        return weights

    def init(self, rng: np.random.Generator) -> State:  # type: ignore[override]
        shapes = ((rows, self.model.factors) for rows in self.inputs["counts"].shape)
        return State(
            super().init(rng), *jax.device_put([0.1 * rng.standard_normal(x, np.float32) for x in shapes])
        )

    def advance(self, state: State, steps: int) -> tuple[State, Any]:  # type: ignore[override]
        (network, theta, beta), model, counts, logs = state, self.model, self.inputs["counts"], []
        confidence = model.confidence and float(model.confidence)
        user_precision, item_precision = float(model.user_regularization), float(model.item_regularization)
        for _ in range(steps):
            centres = self._summarise(self.weights(network), self.inputs)["item_centres"]
            theta, log_joint, _ = improve(
                counts.by_user, theta, beta, confidence, user_precision, _SOLVER_STEPS
            )
            logs.append(
                float(log_joint)
                - item_precision * np.square(np.subtract(beta, centres), dtype=float).sum() / 2
            )
            beta = improve(counts.by_item, beta, theta, confidence, item_precision, _SOLVER_STEPS, centres)[0]
            network = self.epoch(network, self.inputs | {"item_factors": beta})[0]
        return State(network, theta, beta), np.array(logs)

    def posterior(self, state: State) -> Posterior:  # type: ignore[override]
        factors = {"user_factors": state.theta, "item_factors": state.beta}
        return super().posterior(state.network) | {
            site: Point(np.array(x)[None]) for site, x in factors.items()
        }
