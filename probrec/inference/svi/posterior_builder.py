"""From a guide and its parameters to a posterior of plain arrays."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probrec.distributions.likelihoods import ARGUMENTS
from probrec.distributions.traces import ModelFunction, Params, Trace, Values
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.elbo import Objective, guide_marginals
from probrec.inference.svi.marginals import Marginals
from probrec.inference.weights import weights_as_posterior
from probrec.serving.posterior import Dirichlet, Gamma, Marginal, Normal, Point, Posterior, Samples
from probrec.sparse.counts import ModelData

_DRAWS = 64
_MIN_DRAW = 1e-15


class RawMoments(NamedTuple):
    """E[x] and E[x²], or one draw's estimate of them."""

    mean: jax.Array
    mean_square: jax.Array


class Estimates(NamedTuple):
    moments: dict[str, RawMoments]
    samples: Values  # of the sites that no family suits


class PosteriorBuilder:
    """A site's marginal is exact where the guide has it in closed form, and otherwise comes from draws."""

    def __init__(self, analysis: ModelAnalysis, guide: ModelFunction) -> None:
        self.analysis = analysis
        self.guide = guide
        self._exact = jax.jit(self._exact_marginals)
        self._estimate = jax.jit(self._estimates, static_argnames="names")

    def posterior(self, params: Params, seed: jax.Array) -> Posterior:
        analysis = self.analysis
        exact = self._exact(params, analysis.data)
        posterior = {site: _as_marginal(q) for site, q in exact.items()}
        for name in analysis.weight_shapes:
            posterior |= weights_as_posterior(name, params[name])

        parameter_sites = map(analysis.argument_site, analysis.likelihood_parameters)
        wanted = dict.fromkeys([*analysis.sites, *analysis.structure.factor_sites, *parameter_sites])
        missing = tuple(name for name in wanted if name not in posterior)
        if missing:
            estimates = self._estimate(params, seed, analysis.data, names=missing)
            for name, draws in estimates.samples.items():
                posterior[name] = Samples(np.moveaxis(_as_chain(draws), 1, -1))
            for name, moments in estimates.moments.items():
                posterior[name] = self._matching(name, moments)
        return posterior

    def _exact_marginals(self, params: Params, data: ModelData) -> Marginals:
        marginals = guide_marginals(params, partial(self.guide, data))
        return {site: _without_log_normal(q) for site, q in marginals.items()}

    def _estimates(
        self, params: Params, seed: jax.Array, data: ModelData, names: tuple[str, ...]
    ) -> Estimates:
        """The moments are averaged as the draws are made, so only one draw of them is held at a time."""
        model = partial(self.analysis.model, data)
        guide = partial(self.guide, data)

        def one_draw(key: jax.Array) -> Estimates:
            return self._estimates_from_draw(Objective(key, params, model, guide), names)

        def add_draw(averages: dict[str, RawMoments], key: jax.Array) -> tuple[dict[str, RawMoments], Values]:
            draw = one_draw(key)
            averages = jax.tree.map(lambda average, new: average + new / _DRAWS, averages, draw.moments)
            return averages, draw.samples

        keys = jax.random.split(jax.random.key(seed), _DRAWS)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_draw, keys[0]).moments)
        return Estimates(*jax.lax.scan(add_draw, zeros, keys))

    def _estimates_from_draw(self, objective: Objective, names: tuple[str, ...]) -> Estimates:
        moments = {}
        samples = {}
        for name in names:
            site = self.analysis.sites.get(name)
            if site is None:
                observed_site, _, argument = name.rpartition(".")
                moments[name] = _argument_moments(objective, observed_site, argument)
            elif site.family == "gamma":  # by its logs, since few draws cannot tell a heavy tail's mean
                log_draw = jnp.log(jnp.maximum(objective.draws[name], _MIN_DRAW))
                moments[name] = RawMoments(log_draw, log_draw**2)
            elif site.family == "normal" or site.is_point:
                moments[name] = RawMoments(objective.draws[name], objective.draws[name] ** 2)
            else:
                samples[name] = objective.draws[name]
        return Estimates(moments, samples)

    def _matching(self, name: str, moments: RawMoments) -> Marginal:
        mean = _as_chain(moments.mean)
        variance = np.maximum(_as_chain(moments.mean_square) - mean**2, 0)
        site = self.analysis.sites.get(name)
        if site is None:  # an argument of the likelihood
            is_factors = name in self.analysis.structure.factor_sites
            return Gamma.matching(mean, variance) if is_factors else Point(mean)
        if site.family == "gamma":  # the moments are those of its logs
            return Gamma.matching(np.exp(mean), np.exp(2 * mean) * variance)
        return Point(mean) if site.is_point else Normal(mean, np.sqrt(variance))


def _argument_moments(objective: Objective, site: str, argument: str) -> RawMoments:
    """The moments of a likelihood's argument, which are exact if it is a product of independent sites."""

    def read(trace: Trace) -> jax.Array:
        return getattr(trace[site]["fn"], argument)

    is_product = argument in ARGUMENTS and objective.terms[site].arguments[argument].is_product
    if not is_product:
        draw = read(objective.trace)
        return RawMoments(draw, draw**2)
    means = {name: moments.mean for name, moments in objective.moments.items()}
    root_mean_squares = {name: _root_mean_square(q) for name, q in objective.marginals.items()}
    mean = read(objective.run_at(means))
    root_mean_square = read(objective.run_at(root_mean_squares))
    return RawMoments(mean, root_mean_square**2)


def _root_mean_square(q: dist.Distribution) -> jax.Array:
    """Of a positive site, or of the exp of a Normal one."""
    if isinstance(q, dist.Normal):
        return jnp.exp(q.loc + q.variance)
    return jnp.sqrt(q.mean**2 + _without_log_normal(q).variance)


def _without_log_normal(q: dist.Distribution) -> dist.Distribution:
    """A LogNormal becomes the Gamma that it fits best. Its own variance lies in an unchecked tail."""
    if not isinstance(q, dist.LogNormal):
        return q
    concentration = q.scale**-2
    return dist.Gamma(concentration, concentration / q.mean, validate_args=False)


def _as_marginal(q: dist.Gamma | dist.Dirichlet | dist.Normal) -> Marginal:
    if isinstance(q, dist.Normal):
        return Normal(_as_chain(q.loc), _as_chain(q.scale))
    if isinstance(q, dist.Dirichlet):
        return Dirichlet(_as_chain(q.concentration))
    return Gamma(_as_chain(q.concentration), _as_chain(q.rate))


def _as_chain(array: ArrayLike) -> np.ndarray:
    return np.asarray(array, np.float32)[None]
