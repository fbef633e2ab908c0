"""NumPyro's NUTS, the reference for small data."""

import math

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median

from probrec.distributions.likelihoods import Factors
from probrec.distributions.traces import Values
from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.memory import refusing_out_of_memory
from probrec.serving.posterior import Draws, Gamma, Point, Posterior, in_float32

MAX_UNKNOWNS = 20_000


@refusing_out_of_memory("Sampling", "Use fewer chains or steps.")
def sample(analysis: ModelAnalysis, chains: int, draws: int, seed: int, progress: bool) -> Posterior:
    """Warm up for as many steps as there are draws. A draw takes the place of a variational fit's chain."""
    _check_suits_nuts(analysis)
    mcmc = MCMC(
        NUTS(analysis.model, init_strategy=init_to_median),
        num_warmup=draws,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=progress,
    )
    mcmc.run(jax.random.key(seed), analysis.data)
    samples = mcmc.get_samples()
    latent_draws = {site: samples[site] for site in analysis.sites}

    posterior: Posterior = {site: Draws(np.asarray(values)) for site, values in latent_draws.items()}
    return in_float32(posterior | _likelihood_arguments(analysis, latent_draws))


def _check_suits_nuts(analysis: ModelAnalysis) -> None:
    unknowns = sum(math.prod(site.shape) for site in analysis.sites.values())
    if unknowns > MAX_UNKNOWNS:
        raise InputError(
            f"'nuts' is limited to {MAX_UNKNOWNS:,} unknowns, and this has {unknowns:,}. Use 'svi'."
        )
    points = [*analysis.weight_shapes, *analysis.point_sites]
    if points:
        raise InputError(f"'nuts' cannot fit point estimates, such as {', '.join(points)}. Use 'svi'.")


def _likelihood_arguments(analysis: ModelAnalysis, latent_draws: Values) -> Posterior:
    """What each draw hands to the likelihood. The factors become narrow Gammas, as results expect Gammas."""

    def arguments(draw: Values) -> tuple[Factors, Values]:
        trace = handlers.trace(handlers.substitute(analysis.model, draw)).get_trace(analysis.data)
        likelihood = trace[analysis.structure.observed]["fn"]
        return (likelihood.user_factors, likelihood.item_factors), likelihood.parameters

    factors, parameters = jax.device_get(jax.jit(jax.vmap(arguments))(latent_draws))
    posterior: Posterior = {}
    for name, values in parameters.items():
        posterior[analysis.argument_site(name)] = Point(values)
    for site, values in zip(analysis.structure.factor_sites, factors, strict=True):
        posterior[site] = Gamma.matching(values, variance=np.zeros_like(values))
    return posterior
