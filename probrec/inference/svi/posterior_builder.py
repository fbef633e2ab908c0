"""From a guide and its parameters to a posterior of plain arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probrec.distributions.likelihoods import ARGUMENTS
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.elbo import Objective, Values, guide_marginals
from probrec.inference.weights import weights_as_posterior
from probrec.serving.posterior import Dirichlet, Gamma, Normal, Point, Posterior, Samples
from probrec.sparse.counts import ModelData

_DRAWS = 64
_FAMILIES = {"gamma": Gamma, "dirichlet": Dirichlet, "normal": Normal}


class PosteriorBuilder:
    """A site's marginal is exact where the guide has it in closed form, and otherwise comes from draws."""

    def __init__(self, analysis: ModelAnalysis, guide: Callable[..., Any]) -> None:
        self.analysis, self.guide = analysis, guide
        self._exact = jax.jit(self._exact_marginals)
        self._drawn = jax.jit(self._drawn_moments, static_argnums=3)

    def posterior(self, params: Values, seed: Any) -> Posterior:
        analysis, sites = self.analysis, self.analysis.guide.sites
        posterior: Posterior = {
            name: _FAMILIES[family](*fields)
            for (name, family), fields in _one_chain(self._exact(params, analysis.data)).items()
        }
        for site in analysis.weights:
            posterior |= weights_as_posterior(site, params[site])

        parameters = [f"{analysis.likelihood}.{name}" for name in analysis.parameters]
        wanted = dict.fromkeys([*sites, *analysis.structure.factor_sites, *parameters])
        if missing := tuple(name for name in wanted if name not in posterior):
            moments, samples = _one_chain(self._drawn(params, seed, analysis.data, missing))
            posterior |= {name: Samples(np.moveaxis(x, 1, -1)) for name, x in samples.items()}
            for name, (mean, square) in moments.items():
                variance = np.maximum(square - mean**2, 0)
                if name not in sites:
                    posterior[name] = Point(mean) if name in parameters else Gamma.matching(mean, variance)
                elif sites[name].family == "gamma":  # by its logs: few draws cannot tell a heavy tail's mean
                    posterior[name] = Gamma.matching(np.exp(mean), np.exp(2 * mean) * variance)
                else:
                    posterior[name] = Point(mean) if sites[name].is_point else Normal(mean, np.sqrt(variance))
        return posterior

    def _exact_marginals(self, params: Values, data: ModelData) -> dict[tuple[str, str], list[jax.Array]]:
        found = {}
        for name, q in guide_marginals(params, partial(self.guide, data)).items():
            if isinstance(q, dist.Normal):
                found[name, "normal"] = [q.loc, q.scale]
            elif isinstance(q, dist.Dirichlet):
                found[name, "dirichlet"] = [q.concentration]
            else:
                found[name, "gamma"] = [_as_gamma(q).concentration, _as_gamma(q).rate]
        return found

    def _drawn_moments(self, params: Values, seed: Any, data: ModelData, names: tuple[str, ...]) -> Any:
        """E[x] and E[x²] of these, or their draws if no family suits them."""
        analysis, sites = self.analysis, self.analysis.guide.sites

        def one_draw(key: jax.Array) -> tuple[Values, Values]:
            objective = Objective(key, params, partial(analysis.model, data), partial(self.guide, data))
            moments, samples = {}, {}
            for name in names:
                if name not in sites:
                    moments[name] = _of_argument(objective, analysis.likelihood, name.rpartition(".")[2])
                elif sites[name].family == "gamma":
                    logs = jnp.log(jnp.maximum(objective.draws[name], 1e-15))
                    moments[name] = logs, logs**2
                elif sites[name].family == "normal" or sites[name].is_point:
                    moments[name] = objective.draws[name], objective.draws[name] ** 2
                else:
                    samples[name] = objective.draws[name]
            return moments, samples

        def add_draw(totals: Values, key: jax.Array) -> tuple[Values, Values]:
            moments, samples = one_draw(key)
            return jax.tree.map(lambda total, x: total + x / _DRAWS, totals, moments), samples

        keys = jax.random.split(jax.random.key(seed), _DRAWS)
        return jax.lax.scan(
            add_draw, jax.tree.map(jnp.zeros_like, jax.eval_shape(one_draw, keys[0])[0]), keys
        )


def _of_argument(objective: Objective, site: str, name: str) -> tuple[jax.Array, jax.Array]:
    """A likelihood's argument and its square, with the expectation taken over a product's factors."""
    if name not in ARGUMENTS or not objective.terms[site].arguments[name].is_product:
        drawn = getattr(objective.trace[site]["fn"], name)
        return drawn, drawn**2
    means = {name: moments.mean for name, moments in objective.moments.items()}
    roots = {name: _root_mean_square(q) for name, q in objective.marginals.items()}
    mean, root = (getattr(objective.run_at(values)[site]["fn"], name) for values in (means, roots))
    return mean, root**2


def _as_gamma(q: dist.Distribution) -> dist.Distribution:
    """The Gamma to which a LogNormal is the best fit. Its own variance lies in a tail that nothing checks."""
    if not isinstance(q, dist.LogNormal):
        return q
    return dist.Gamma(q.scale**-2, q.scale**-2 / q.mean, validate_args=False)


def _root_mean_square(q: dist.Distribution) -> jax.Array:
    if isinstance(q, dist.Normal):
        return jnp.exp(q.loc + q.variance)
    return jnp.sqrt(q.mean**2 + _as_gamma(q).variance)


def _one_chain(arrays: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, np.float32)[None], arrays)
