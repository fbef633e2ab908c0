"""NumPyro's NUTS, the reference for small data."""

import math

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS, init_to_median, init_to_value

from probrec.data.requests import Request
from probrec.distributions.traces import Values
from probrec.errors import InputError
from probrec.inference.options import FitOptions
from probrec.inference.svi.analysis import ModelAnalysis, likelihood_arrays
from probrec.inference.svi.arguments import stored_argument
from probrec.inference.svi.warm_start import checked_init
from probrec.memory import refusing_out_of_memory
from probrec.serving.posterior import Draws, Posterior, in_float32

MAX_UNKNOWNS = 20_000


@refusing_out_of_memory("Sampling", "Use fewer chains or steps.")
def sample(analysis: ModelAnalysis, chains: int, draws: int, options: FitOptions) -> Posterior:
    """Warm up for as many steps as there are draws. A draw takes the place of a variational fit's chain."""
    _check_suits_nuts(analysis)
    is_signed = analysis.is_signed
    start = init_to_median
    if options.init is not None:
        start = init_to_value(values=checked_init(analysis, options.init))
    mcmc = MCMC(
        NUTS(analysis.model, init_strategy=start),
        num_warmup=draws,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=options.shows_bar,
    )
    mcmc.run(jax.random.key(options.seed), analysis.data)
    samples = mcmc.get_samples()
    latent_draws = {site: samples[site] for site in analysis.sites}

    posterior: Posterior = {site: Draws(np.asarray(values)) for site, values in latent_draws.items()}
    return in_float32(posterior | _likelihood_arguments(analysis, latent_draws, is_signed))


def _check_suits_nuts(analysis: ModelAnalysis) -> None:
    unknowns = sum(math.prod(site.shape) for site in analysis.sites.values())
    if unknowns > MAX_UNKNOWNS:
        raise InputError(
            f"'nuts' is limited to {MAX_UNKNOWNS:,} unknowns, and this has {unknowns:,}. Use 'svi'."
        )
    points = [*analysis.weight_shapes, *analysis.point_sites]
    if points:
        raise InputError(f"'nuts' cannot fit point estimates, such as {', '.join(points)}. Use 'svi'.")
    if Request("unused") in analysis.data.side:
        raise InputError("'nuts' cannot fit a likelihood that draws its own negatives. Use 'svi'.")


def _likelihood_arguments(
    analysis: ModelAnalysis, latent_draws: Values, is_signed: tuple[bool, ...]
) -> Posterior:
    """What each draw hands to the likelihood. Positive factors become narrow Gammas, as results expect."""
    structure = analysis.structure

    def arguments(draw: Values) -> Values:
        likelihood = analysis.run(draw, analysis.data, jax.random.key(0))[structure.observed]["fn"]
        arrays = likelihood_arrays(likelihood, analysis.main.counts.levels)
        factors = likelihood.user_factors, likelihood.item_factors
        named = {analysis.argument_site(name): array for name, array in arrays.items()}
        return named | dict(zip(structure.factor_sites, factors, strict=True))

    by_name = jax.device_get(jax.jit(lambda draws: jax.lax.map(arguments, draws))(latent_draws))
    return {
        name: stored_argument(analysis, is_signed, name, values, variance=np.zeros_like(values))
        for name, values in by_name.items()
    }
