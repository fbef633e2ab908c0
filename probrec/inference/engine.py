"""An engine: the steps of one way to fit a model, which `loop.py` drives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from probrec.serving.posterior import Posterior, Structure

MAX_WINDOW = 64
_STEPS_BEFORE_AVERAGING = 10

State = TypeVar("State")  # a pytree of arrays, so that checkpoints can hold it
Objectives = jax.Array | np.ndarray


class Engine(ABC, Generic[State]):
    """An optimiser or a sampler. It holds the data and the settings, and never a chain's state."""

    objective_name: str = "ELBO"
    window: int = 5  # the steps between two looks at the objective's progress, at most `MAX_WINDOW`
    default_steps: int | None = None  # for an engine that does not converge
    follows_schedule: bool = False  # if its steps depend on their number, a longer fit cannot resume it
    # The tolerance is a share of this, or else of the objective itself. The densities of point estimates can
    # put an objective anywhere, even at 0.
    objective_size: float | None = None
    updates: Mapping[str, str] = {}  # the kind of step that each site takes, for the user to read

    @abstractmethod
    def init(self, rng: np.random.Generator) -> State:
        """A chain's first state."""

    @abstractmethod
    def advance(self, state: State, steps: int) -> tuple[State, Objectives]:
        """The state after so many steps, and the objective before each. The old state may be overwritten."""

    @abstractmethod
    def posterior(self, state: State) -> Posterior:
        """The state as a posterior of one chain."""


class FactorEngine(Engine[State]):
    """An engine for a factorization of counts."""

    structure: Structure


def repeat(
    step: Callable[[State], tuple[State, jax.Array]], state: State, steps: int
) -> tuple[State, jax.Array]:
    """`Engine.advance` on the device. The number of steps is no part of the compilation.

    The objectives are padded to `MAX_WINDOW`.
    """

    def body(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, objectives = carry
        state, objective = step(state)
        return state, objectives.at[index].set(objective, mode="drop")

    return jax.lax.fori_loop(0, steps, body, (state, jnp.zeros(MAX_WINDOW)))


def averaging_step(steps_taken: jax.Array) -> jax.Array:
    """The step size when each step sees other data: whole steps at first, and then a running average."""
    return 1 / (1 + jnp.maximum(steps_taken - _STEPS_BEFORE_AVERAGING, 0) / 4)
