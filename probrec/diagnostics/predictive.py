"""Counts under a fit: its likelihood at the fitted parameters, and its model run afresh."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from probrec.distributions.likelihoods import (
    ARGUMENTS,
    LIKELIHOODS,
    BernoulliPoissonFactorization,
    Factorization,
    FactorLikelihood,
)
from probrec.distributions.traces import Message, ModelFunction, Trace, is_latent
from probrec.errors import InputError
from probrec.inference.weights import weights_from
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Structure
from probrec.serving.results import FactorPosterior
from probrec.sparse.counts import ModelData

Array = jax.Array | np.ndarray
Likelihood = Callable[[Array, Array], FactorLikelihood]  # from the users' and the items' factors

_MIN_RATE = 1e-30
_MAX_RATE = 1e9


@dataclass(frozen=True)
class Simulator:
    """A model's own code, which runs with the weights of its fit."""

    model: ModelFunction
    fitted: Fitted
    result: FactorPosterior

    def blank_data(self, n_users: int | None = None, items: np.ndarray | None = None) -> ModelData:
        """Unobserved data of the training data's density, for some of its users and items or for all."""
        evidence = self.fitted.evidence
        all_users, all_items = evidence.shape
        n_users = n_users or all_users
        n_items = all_items if items is None else len(items)
        total = evidence.data.sum(dtype=float) * n_users * n_items / all_users / all_items

        text = self.fitted.text
        if text is not None and items is not None:
            text = text.rows(items)
        return ModelData(
            None, n_users, n_items, float(total), text=None if text is None else text.on_device()
        )

    def trace(
        self, key: jax.Array, data: ModelData, fixed_value: Callable[[Message], np.ndarray | None]
    ) -> Trace:
        """One run, in which a latent site is drawn from its prior unless `fixed_value` gives it a value."""

        def value(message: Message) -> object:
            if message["type"] == "param" and message["args"][0] is not None:
                return weights_from(self.result.posterior, message["name"], template=message["args"][0])
            if message["name"] == self.result.structure.observed:
                return 0  # so that the whole matrix is not drawn
            return fixed_value(message) if is_latent(message) else None

        model = handlers.substitute(handlers.seed(self.model, key), substitute_fn=value)
        return handlers.trace(model).get_trace(data)


def factor_posterior(fitted: Fitted) -> FactorPosterior:
    if not isinstance(fitted.result, FactorPosterior):
        raise InputError(f"{fitted.training.model} has no posterior of counts, which this needs.")
    return fitted.result


def fitted_likelihood(result: FactorPosterior, simulator: Simulator | None) -> Likelihood | None:
    """The likelihood, with its other parameters at their means. A custom one is known only to its model."""
    observed = result.structure.observed
    built_in = LIKELIHOODS.get(result.structure.likelihood)
    if built_in is not None:
        names = [name for name in built_in.arg_constraints if name not in ARGUMENTS]
        means = {name: result.posterior[f"{observed}.{name}"].mean.mean() for name in names}
        return partial(built_in, **means)
    if simulator is None:
        return None

    def posterior_mean(message: Message) -> np.ndarray:
        return result.posterior[message["name"]].mean.mean(0)

    trace = simulator.trace(jax.random.key(0), simulator.blank_data(), posterior_mean)
    return partial(Factorization, family=trace[observed]["fn"].family)


def is_binary(structure: Structure) -> bool:
    """Whether the likelihood takes any count as 1."""
    return structure.likelihood == BernoulliPoissonFactorization.kind


def pair_rates(theta: Array, beta: Array) -> jax.Array:
    """Users × items, after any leading axes, within the range that a count can be drawn from."""
    rates = jnp.matmul(theta, beta.swapaxes(-1, -2), precision="highest")
    return jnp.clip(rates, _MIN_RATE, _MAX_RATE)
