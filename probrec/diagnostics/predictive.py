"""Values under a fit: its likelihood at the fitted parameters, and its model run afresh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.sparse as sp
from numpyro import handlers

from probrec.data.model_data import ModelData
from probrec.distributions.base import FactorLikelihood
from probrec.distributions.counts import COUNT_LIKELIHOODS
from probrec.distributions.families import Factorization
from probrec.distributions.gaussian import GaussianFactorization
from probrec.distributions.traces import Message, ModelFunction, Trace, is_latent
from probrec.errors import InputError
from probrec.inference.weights import weights_from
from probrec.serving.fitted import Fitted
from probrec.serving.results import FactorPosterior
from probrec.sparse.csr import with_data

Array = jax.Array | np.ndarray
Likelihood = Callable[[Array, Array], FactorLikelihood]  # from the users' and the items' factors

_MIN_RATE = 1e-30
_MAX_RATE = 1e9
_BUILT_IN: dict[str, type[FactorLikelihood]] = {
    **COUNT_LIKELIHOODS,
    GaussianFactorization.kind: GaussianFactorization,
}


@dataclass(frozen=True)
class Simulator:
    """A model's own code, which runs with the weights of its fit."""

    model: ModelFunction
    fitted: Fitted
    result: FactorPosterior

    def blank_data(self, n_users: int | None = None, items: np.ndarray | None = None) -> ModelData:
        """Unobserved data of the training data's density, for some of its users and items or for all.

        Only the whole has side data.
        """
        whole = self.fitted.rows_of(self.fitted.users, self.fitted.evidence).without_counts()
        if n_users is None or items is None:
            return whole.reading(self.result.side_data_read)
        text = self.fitted.text
        share = len(items) / whole.n_items
        fewer_users = whole.resized(n_users)
        return replace(
            fewer_users,
            n_items=len(items),
            total=fewer_users.total * share,
            n_pairs=fewer_users.n_pairs * share,
            text=None if text is None else text.rows(items).on_device(),
            source=None,
        )

    def trace(
        self, key: jax.Array, data: ModelData, fixed_value: Callable[[Message], np.ndarray | None]
    ) -> Trace:
        """One run, in which a latent site is drawn from its prior unless `fixed_value` gives it a value."""

        def value(message: Message) -> object:
            if message["type"] == "param":
                # A first value that is given as a function leaves no argument, and a module may give none.
                template = message["args"][0] if message["args"] else message["fn"]()
                return (
                    None
                    if template is None
                    else weights_from(self.result.posterior, message["name"], template)
                )
            if isinstance(message.get("fn"), FactorLikelihood):
                return 0  # so that the whole matrix is not drawn
            return fixed_value(message) if is_latent(message) else None

        model = handlers.substitute(handlers.seed(self.model, key), substitute_fn=value)
        with numpyro.validation_enabled(False):
            return handlers.trace(model).get_trace(data)


def factor_posterior(fitted: Fitted, can_take_svi: bool = False) -> FactorPosterior:
    if not isinstance(fitted.result, FactorPosterior):
        advice = " Fit it with method='svi'." if can_take_svi else ""
        raise InputError(f"{fitted.training.model} has no posterior of factors, which this needs.{advice}")
    return fitted.result


def fitted_likelihood(result: FactorPosterior, simulator: Simulator | None) -> Likelihood | None:
    """The likelihood of independent pairs, with its other parameters at their means, if it is one.

    A custom one is known only to its model.
    """
    structure = result.structure
    observed = structure.observed
    built_in = _BUILT_IN.get(structure.likelihood)
    if built_in is not None:
        sites = {name: f"{observed}.{name}" for name in built_in.parameter_names}
        means = {
            name: float(result.posterior[x].mean.mean()) for name, x in sites.items() if x in result.posterior
        }
        return partial(built_in, **means)  # type: ignore[arg-type]
    if structure.likelihood != Factorization.kind or simulator is None:
        return None

    def posterior_mean(message: Message) -> np.ndarray:
        return result.posterior[message["name"]].mean.mean(0)

    trace = simulator.trace(jax.random.key(0), simulator.blank_data(), posterior_mean)
    return partial(
        Factorization, family=trace[observed]["fn"].family, observed_only=structure.is_observed_only
    )


def as_observed(likelihood: Likelihood | None, result: FactorPosterior, matrix: sp.csr_array) -> sp.csr_array:
    """The values as the likelihood takes them, which may be as 0 or 1."""
    if likelihood is None or result.structure.is_observed_only:
        return matrix
    return with_data(matrix, np.asarray(on_one_pair(likelihood).observed(jnp.asarray(matrix.data), None)))


def on_one_pair(likelihood: Likelihood) -> FactorLikelihood:
    """For the methods of single pairs, which depend on the scores alone and not on the factors."""
    return likelihood(np.ones((1, 1)), np.ones((1, 1)))


def pair_rates(theta: Array, beta: Array, is_signed: bool) -> jax.Array:
    """Users × items, after any leading axes, within the range that a count can be drawn from."""
    rates = jnp.matmul(theta, beta.swapaxes(-1, -2), precision="highest")
    return rates if is_signed else jnp.clip(rates, _MIN_RATE, _MAX_RATE)
