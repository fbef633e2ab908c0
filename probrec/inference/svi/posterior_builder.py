"""From a guide and its parameters to a posterior of plain arrays."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probrec.data.model_data import ModelData
from probrec.distributions.base import ARGUMENTS
from probrec.distributions.traces import ModelFunction, Params, Values
from probrec.inference.svi.analysis import ModelAnalysis, likelihood_arrays
from probrec.inference.svi.arguments import stored_argument
from probrec.inference.svi.dependence import find_dependence, sites_behind
from probrec.inference.svi.elbo import Objective, guide_marginals
from probrec.inference.svi.marginals import Marginals, variance_of
from probrec.inference.svi.terms import MAX_SITES_IN_VARIANCE
from probrec.inference.weights import weights_as_posterior
from probrec.serving.posterior import Dirichlet, Gamma, Marginal, Normal, Point, Posterior, Samples

_DRAWS = 64
_MIN_DRAW = 1e-15


class Spread(NamedTuple):
    """A mean and a variance, or one draw's: those of the sites that are integrated out, given the others."""

    mean: jax.Array
    variance: jax.Array


class Estimates(NamedTuple):
    moments: dict[str, Spread]
    samples: Values  # of the sites that no family suits


class PosteriorBuilder:
    """A site's marginal is exact where the guide has it in closed form, and otherwise comes from draws.

    Args:
        saved_weights: The guide's parameters that go into the posterior too.
        is_amortised: Such a guide may have dropout of its own, so its marginals are averaged over draws.
        is_signed: In place of the analysis's.
    """

    def __init__(
        self,
        analysis: ModelAnalysis,
        guide: ModelFunction,
        saved_weights: Collection[str] = (),
        is_amortised: bool = False,
        is_signed: tuple[bool, ...] | None = None,
    ) -> None:
        self.analysis = analysis
        self.guide = guide
        self._weight_names = [*analysis.weight_shapes, *saved_weights]
        self._is_amortised = is_amortised
        self._is_signed = is_signed or analysis.is_signed
        self._exact = jax.jit(self._exact_marginals)
        self._estimate = jax.jit(self._estimates, static_argnames="names")

    def posterior(self, params: Params, seed: jax.Array, data: ModelData) -> Posterior:
        analysis = self.analysis
        exact = self._exact(params, data)
        posterior = {site: _as_marginal(q) for site, q in exact.items()}
        for name in self._weight_names:
            posterior |= weights_as_posterior(name, params[name])

        other_arguments = map(analysis.argument_site, analysis.likelihood_arrays)
        wanted = dict.fromkeys([*analysis.sites, *analysis.structure.factor_sites, *other_arguments])
        missing = tuple(name for name in wanted if name not in posterior)
        if missing:
            estimates = self._estimate(params, seed, data, names=missing)
            for name, draws in estimates.samples.items():
                posterior[name] = Samples(np.moveaxis(_as_chain(draws), 1, -1))
            for name, moments in estimates.moments.items():
                posterior[name] = self._matching(name, _as_chain(moments.mean), _as_chain(moments.variance))
        return posterior

    def _exact_marginals(self, params: Params, data: ModelData) -> Marginals:
        marginals = guide_marginals(params, partial(self.guide, data))
        is_averaged = dist.Normal if self._is_amortised else ()
        return {
            site: _without_log_normal(q) for site, q in marginals.items() if not isinstance(q, is_averaged)
        }

    def _estimates(
        self, params: Params, seed: jax.Array, data: ModelData, names: tuple[str, ...]
    ) -> Estimates:
        """The moments are averaged as the draws are made, so only one draw of them is held at a time."""
        model = partial(self.analysis.model, data)
        guide = partial(self.guide, data)

        def one_draw(key: jax.Array) -> Estimates:
            return self._estimates_from_draw(Objective(key, params, model, guide), names)

        def add_draw(
            so_far: dict[str, Spread], numbered_key: tuple[jax.Array, jax.Array]
        ) -> tuple[dict[str, Spread], Values]:
            count, key = numbered_key
            draw = draw_once(key)
            return {name: _pooled(so_far[name], draw.moments[name], count) for name in so_far}, draw.samples

        draw_once = jax.jit(one_draw)  # so that it is traced once
        keys = jax.random.split(jax.random.key(seed), _DRAWS)
        by_key = find_dependence(lambda inputs: draw_once(inputs["key"]), {"key": keys[0]})
        if not sites_behind(jax.tree.leaves(by_key)):
            return Estimates(draw_once(keys[0]).moments, {})
        zeros = jax.tree.map(jnp.zeros_like, draw_once.eval_shape(keys[0]).moments)
        return Estimates(*jax.lax.scan(add_draw, zeros, (jnp.arange(1.0, _DRAWS + 1), keys)))

    def _estimates_from_draw(self, objective: Objective, names: tuple[str, ...]) -> Estimates:
        observed = self.analysis.structure.observed
        arrays = likelihood_arrays(objective.trace[observed]["fn"], self.analysis.main.counts.levels)
        moments = {}
        samples = {}
        for name in names:
            site = self.analysis.sites.get(name)
            argument = name.removeprefix(f"{observed}.")
            if site is None and argument in (*ARGUMENTS, "extra_weights"):
                moments[name] = _argument_moments(objective, observed, argument)
            elif site is None:
                moments[name] = _of_draw(arrays[argument])
            elif name in objective.marginals:
                moments[name] = Spread(objective.marginals[name].mean, objective.marginals[name].variance)
            elif site.is_positive:  # by its logs, since few draws cannot tell a heavy tail's mean
                moments[name] = _of_draw(jnp.log(jnp.maximum(objective.draws[name], _MIN_DRAW)))
            elif site.family == "normal" or site.is_point:
                moments[name] = _of_draw(objective.draws[name])
            else:
                samples[name] = objective.draws[name]
        return Estimates(moments, samples)

    def _matching(self, name: str, mean: np.ndarray, variance: np.ndarray) -> Marginal:
        site = self.analysis.sites.get(name)
        if site is None:
            return stored_argument(self.analysis, self._is_signed, name, mean, variance)
        if site.is_positive:  # the moments are those of its logs
            return Gamma.matching(np.exp(mean), np.exp(2 * mean) * variance)
        return Point(mean) if site.is_point else Normal(mean, np.sqrt(variance))


def _of_draw(draw: jax.Array) -> Spread:
    return Spread(draw, jnp.zeros_like(draw))


def _pooled(so_far: Spread, draw: Spread, count: jax.Array) -> Spread:
    """Welford's update, to which each draw adds a variance of its own."""
    gap = draw.mean - so_far.mean
    mean = so_far.mean + gap / count
    return Spread(
        mean, so_far.variance + (draw.variance + gap * (draw.mean - mean) - so_far.variance) / count
    )


def _argument_moments(objective: Objective, site: str, argument: str) -> Spread:
    """Exact in the independent sites that enter it linearly, entry by entry. The others are at a draw."""
    means: Values = {}
    raised = {}
    uses = objective.terms[site].arguments[argument].uses
    for name, q in objective.marginals.items():
        use = uses.get(name)
        if use is None or not (use.is_linear and use.is_entrywise) or len(means) == MAX_SITES_IN_VARIANCE:
            continue
        if not use.is_exp:
            means[name] = q.mean
            raised[name] = q.mean + jnp.sqrt(_without_log_normal(q).variance)
        elif isinstance(q, dist.Normal):
            means[name] = q.loc + q.variance / 2
            raised[name] = means[name] + jnp.log1p(jnp.sqrt(jnp.expm1(q.variance)))
    read = partial(objective.argument_at, site, argument)
    return Spread(read(means), variance_of(read, means, raised))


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
    return np.array(array, np.float32)[None]
