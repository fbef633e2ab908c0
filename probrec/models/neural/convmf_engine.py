"""ConvMF's step: ridge solves for the users and the items, and then a pass of SVI for the network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.inference.engine import Engine
from probrec.inference.svi.networks import NetworkState, NetworkSVI
from probrec.models.gaussian.wmf_engine import improve
from probrec.models.neural.text_inputs import Documents
from probrec.models.neural.text_networks import Convolution
from probrec.serving.posterior import Point, Posterior
from probrec.sparse.counts import SparseCounts

_SOLVER_STEPS = 3
_FIRST_SCALE = 0.1  # of the random factors that a chain starts from


class RidgeSettings(NamedTuple):
    factors: int
    user_precision: float
    item_precision: float
    confidence: float | None  # None if the values are ratings


class State(NamedTuple):
    network: NetworkState
    theta: jax.Array  # users × factors
    beta: jax.Array  # items × factors


class ConvMFAscent(Engine[State]):
    objective_name = "log joint"
    follows_schedule = True

    def __init__(
        self, svi: NetworkSVI[Documents, Convolution], values: SparseCounts, settings: RidgeSettings
    ) -> None:
        self.default_steps = svi.default_steps
        self.window = svi.window
        self._svi = svi
        self._values = jax.device_put(values)
        self._settings = settings

    def init(self, rng: np.random.Generator) -> State:
        network = self._svi.init(rng)
        n_users, n_items = self._values.shape
        theta = _FIRST_SCALE * rng.standard_normal((n_users, self._settings.factors), np.float32)
        beta = _FIRST_SCALE * rng.standard_normal((n_items, self._settings.factors), np.float32)
        return State(network, jax.device_put(theta), jax.device_put(beta))

    def advance(self, state: State, steps: int) -> tuple[State, np.ndarray]:
        log_joints = []
        for _ in range(steps):
            state, log_joint = self._step(state)
            log_joints.append(log_joint)
        return state, np.array(log_joints)

    def posterior(self, state: State) -> Posterior:
        return self._svi.weight_sites(state.network) | {
            "user_factors": Point(np.array(state.theta)[None]),
            "item_factors": Point(np.array(state.beta)[None]),
        }

    def _step(self, state: State) -> tuple[State, float]:
        """Also the log joint before the step, up to a constant."""
        user_precision = self._settings.user_precision
        item_precision = self._settings.item_precision
        confidence = self._settings.confidence
        centres = jnp.asarray(self._svi.summary(state.network)["item_centres"])
        squared_offsets = np.square(np.subtract(state.beta, centres), dtype=float).sum()
        item_log_prior = -item_precision * squared_offsets / 2

        values = self._values
        users = improve(values.by_user, state.theta, state.beta, confidence, user_precision, _SOLVER_STEPS)
        items = improve(
            values.by_item, state.beta, users.rows, confidence, item_precision, _SOLVER_STEPS, centres
        )
        network, _ = self._svi.epoch(state.network, self._svi.inputs._replace(item_factors=items.rows))
        return State(network, users.rows, items.rows), float(users.log_joint) + item_log_prior
