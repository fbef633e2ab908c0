"""What the neural models share: their settings, and their path from the data through SVI to a result."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpyro

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share
from probrec.inference.options import FitOptions
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained
from probrec.models.engines import iterate
from probrec.models.gaussian.scale import SCALE_SITE, Scale
from probrec.models.neural.layers import NETWORK_SITE, Array, Layer, keep_all
from probrec.models.neural.results import Network
from probrec.models.neural.scorers import factor_scorer
from probrec.serving.posterior import Point, Posterior
from probrec.serving.results import Result
from probrec.serving.scorers import Scorer
from probrec.sparse.counts import dropout_scale

if TYPE_CHECKING:  # Flax and optax are slow to import, so only a fit loads them
    from flax import nnx

    from probrec.inference.svi.networks import Schedule

_MAX_WIDTH = 4096
_DROPOUT_ADVICE = "Its dropout is the setting drop_rate."
# A kind of result folds in by repeating these methods in NumPy, so it is wrong for a class that changes one.
_SCORING_METHODS = frozenset({"inputs", "features", "module", "summarise", "data_sites", "scorer"})

Inputs = TypeVar("Inputs")  # a pytree of the arrays that a model reads
Module = TypeVar("Module", bound="nnx.Module")


@dataclass(frozen=True, kw_only=True)
class Neural(Model, Generic[Inputs, Module]):
    """Its NumPyro function takes `inputs` and the `rows` of a minibatch, and is run under a seed."""

    result_kind: ClassVar[type[Result]] = Network
    weights_site: ClassVar[str] = NETWORK_SITE
    default_batch_size: ClassVar[int]
    default_epochs: ClassVar[int]
    min_updates: ClassVar[int] = 400  # small data gets more epochs

    learning_rate: float = 0.005
    weight_decay: float = 1.0  # in an epoch, at the full rate
    drop_rate: float = 0.1

    # What each model declares

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None:
        raise NotImplementedError

    def resolve(self, data: Interactions) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return self

    def inputs(self, data: Interactions, options: FitOptions) -> Inputs:
        raise NotImplementedError

    def n_examples(self, inputs: Inputs) -> int:
        """How many rows there are to draw minibatches from."""
        raise NotImplementedError

    def module(self, inputs: Inputs) -> Module:
        raise NotImplementedError

    def summarise(self, module: Module, inputs: Inputs) -> Mapping[str, Array]:
        """What serving needs of each user and item, by site."""
        raise NotImplementedError

    def data_sites(self, posterior: Posterior, data: Interactions) -> Posterior:
        """What serving needs of the training values themselves."""
        if not self.predicts_ratings:
            return {}
        ratings = data.matrix.data
        return {SCALE_SITE: Point(Scale.of(ratings, centred=True).row(ratings))}

    def scorer(self, posterior: Posterior) -> Scorer:
        return factor_scorer(posterior)

    def describe_size(self, posterior: Posterior) -> str:
        return f"{sum(weight_counts(posterior).values()):,} weights"

    # For use in a declaration

    def network(self, inputs: Inputs) -> Callable[..., jax.Array]:
        """The module, with its weights as a parameter of the model."""
        from numpyro.contrib.module import nnx_module

        return nnx_module("network", self.module(inputs))

    def minibatch_scale(self, inputs: Inputs, batch_size: int) -> numpyro.handlers.scale:
        """Within this context, a minibatch's log density stands for that of all the examples."""
        return numpyro.handlers.scale(scale=self.n_examples(inputs) / batch_size)

    # Fitting

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        takes = (*LOOP_OPTIONS, "batch_size", "optimizer")
        return {"svi": EngineSpec(self._train, takes, is_hand_written=False, advice=_DROPOUT_ADVICE)}

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        if not engines:
            return super().why_not_fitted_by(method, engines)
        return f"{self.name} is fitted by 'svi', with no guide. {_DROPOUT_ADVICE}"

    def schedule(self, inputs: Inputs, options: FitOptions) -> "Schedule":
        from probrec.inference.svi.networks import Schedule, count_batches

        n_examples = self.n_examples(inputs)
        n_batches = count_batches(n_examples, self.default_batch_size, options)
        epochs = options.steps or max(self.default_epochs, math.ceil(self.min_updates / n_batches))
        return Schedule(n_examples, n_batches, epochs, self.learning_rate, self.weight_decay)

    def result(self, posterior: Posterior, data: Interactions) -> Result:
        posterior = posterior | self.data_sites(posterior, data)
        kind = Network if self._changes_scoring else self.result_kind
        return kind(self.scorer(posterior), posterior=posterior)

    def _train(self, data: Interactions, options: FitOptions) -> Trained:
        from probrec.inference.svi.networks import NetworkSVI

        model = self.resolve(data)
        inputs = model.inputs(data, options)
        engine = NetworkSVI(model, inputs, model.schedule(inputs, options), options.optimizer)
        trained = iterate(model, engine, data, options, partial(model.result, data=data))
        return replace(trained, notes=[model.describe_size(trained.result.posterior)])

    @property
    def _changes_scoring(self) -> bool:
        """Whether a subclass of the class that names the `result_kind` has its own way to the scores."""
        for cls in type(self).__mro__:
            if "result_kind" in vars(cls):
                break
            if not _SCORING_METHODS.isdisjoint(vars(cls)):
                return True
        return False

    # Settings

    def _check_widths(self, *settings: str) -> None:
        self._check(check_count, *settings)
        for name in settings:
            if vars(self)[name] > _MAX_WIDTH:
                raise InputError(f"{name} is limited to {_MAX_WIDTH:,}.")

    def __post_init__(self) -> None:
        self._check(check_positive, "learning_rate", "weight_decay")
        self._check(check_share, "drop_rate")


@dataclass(frozen=True, kw_only=True)
class EitherTask(Neural[Inputs, Module]):
    task: str | None = None  # "ratings" or "lists"; by default, ratings if the data has them

    @property
    def predicts_ratings(self) -> bool:
        return self.task == "ratings"

    def suited_to(self, data: Interactions) -> Self:
        if self.task:
            return self
        has_ratings = data.feedback == "ratings" and data.values.min() < data.values.max()
        return replace(self, task="ratings" if has_ratings else "lists")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("task", self.task or "lists", ("ratings", "lists"))


def weight_counts(posterior: Posterior) -> dict[str, int]:
    """The size of each of the network's arrays in one chain, by site."""
    return {site: q.mean[0].size for site, q in posterior.items() if site.startswith(NETWORK_SITE)}


def dropout(rate: float) -> Layer[jax.Array]:
    """For rows × units. A hash is several times faster here than JAX's random bits."""
    if not rate:
        return keep_all

    def drop(units: jax.Array) -> jax.Array:
        mask_seed = jax.random.key_data(numpyro.prng_key())[0]
        rows = jnp.arange(units.shape[0])[:, None]
        columns = jnp.arange(units.shape[1])
        return units * dropout_scale(rows, columns, jnp.asarray(rate), mask_seed)

    return drop
