"""What the neural models share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share
from probrec.models.base import Model
from probrec.sparse.counts import dropout_scale

NETWORK_SITE = "network$params"
_MOST_WIDTH = 4096

Inputs = dict[str, Any]  # arrays, from a model's `inputs`
Drop = Callable[[jax.Array], jax.Array]


@dataclass(frozen=True, kw_only=True)
class Neural(Model):
    """Its NumPyro function takes `inputs` and the `rows` of a minibatch, and is run under a seed."""

    usual_batch: ClassVar[int]
    usual_epochs: ClassVar[int]
    fewest_updates: ClassVar[int] = 400  # small data gets more epochs

    learning_rate: float = 0.005
    weight_decay: float = 1.0  # in an epoch, at the full rate
    drop_rate: float = 0.1

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None:
        raise NotImplementedError

    def inputs(self, data: Interactions) -> Inputs:
        raise NotImplementedError

    def examples(self, inputs: Inputs) -> int:
        """How many rows there are to draw minibatches from."""
        raise NotImplementedError

    def module(self, inputs: Inputs) -> Any:
        raise NotImplementedError

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        """What serving needs of each user and item, by site."""
        raise NotImplementedError

    def network(self, inputs: Inputs) -> Any:
        """The module, with its weights as parameters of the model."""
        from numpyro.contrib.module import nnx_module

        return nnx_module("network", self.module(inputs))

    def _check_widths(self, *settings: str) -> None:
        self._check(check_count, *settings)
        if wide := [name for name in settings if (getattr(self, name) or 0) > _MOST_WIDTH]:
            raise InputError(f"{wide[0]} is limited to {_MOST_WIDTH:,}.")

    def __post_init__(self) -> None:
        self._check(check_positive, "learning_rate", "weight_decay")
        self._check(check_share, "drop_rate")


@dataclass(frozen=True, kw_only=True)
class EitherTask(Neural):
    task: str | None = None  # "ratings" or "lists"; by default, ratings if the data has them

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return self.task == "ratings"

    def suited_to(self, data: Interactions) -> Self:
        has_ratings = data.feedback == "ratings" and data.values.min() < data.values.max()
        return replace(self, task=self.task or ("ratings" if has_ratings else "lists"))

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("task", self.task or "lists", ("ratings", "lists"))


def dropping(rate: float) -> Drop:
    """Dropout on rows × units. A hash is several times faster here than JAX's random bits."""

    def drop(x: jax.Array) -> jax.Array:
        mask_seed = jax.random.key_data(numpyro.prng_key())[0]
        return x * dropout_scale(
            jnp.arange(len(x))[:, None], jnp.arange(x.shape[1]), jnp.asarray(rate), mask_seed
        )

    return drop if rate else keep_all


def keep_all(x: jax.Array) -> jax.Array:
    return x
