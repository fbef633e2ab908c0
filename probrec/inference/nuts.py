"""NumPyro's NUTS, the reference for small data."""

from typing import Any

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median

from probrec.distributions.likelihoods import ARGUMENTS
from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.memory import refusing_out_of_memory
from probrec.serving.posterior import Draws, Gamma, Point, Posterior, in_float32

MOST_UNKNOWNS = 20_000


@refusing_out_of_memory("Sampling", "Use fewer chains or steps.")
def sample(analysis: ModelAnalysis, chains: int, draws: int, seed: int, progress: bool) -> Posterior:
    """As many warm-up steps as draws. Each draw stands where a variational posterior has a chain."""
    unknowns = sum(int(np.prod(site.shape)) for site in analysis.guide.sites.values())
    if unknowns > MOST_UNKNOWNS:
        raise InputError(
            f"'nuts' is limited to {MOST_UNKNOWNS:,} unknowns, and this has {unknowns:,}. Use 'svi'."
        )
    if points := [*analysis.weights, *(name for name, site in analysis.guide.sites.items() if site.is_point)]:
        raise InputError(f"'nuts' cannot fit point estimates, such as {', '.join(points)}. Use 'svi'.")
    kernel = NUTS(analysis.model, init_strategy=init_to_median)
    mcmc = MCMC(
        kernel,
        num_warmup=draws,
        num_samples=draws,
        num_chains=chains,
        chain_method="vectorized",
        progress_bar=progress,
    )
    mcmc.run(jax.random.key(seed), analysis.data)
    values = {name: mcmc.get_samples()[name] for name in analysis.guide.sites}

    def arguments(draw: dict[str, jax.Array]) -> tuple[list[jax.Array], dict[str, jax.Array]]:
        trace: Any = handlers.trace(handlers.substitute(analysis.model, draw)).get_trace(analysis.data)
        likelihood = trace[analysis.likelihood]["fn"]
        return [getattr(likelihood, name) for name in ARGUMENTS], likelihood.parameters

    posterior: Posterior = {name: Draws(np.asarray(x)) for name, x in values.items()}
    factors, parameters = jax.device_get(jax.jit(jax.vmap(arguments))(values))
    posterior |= {f"{analysis.likelihood}.{name}": Point(x) for name, x in parameters.items()}
    for name, x in zip(analysis.structure.factor_sites, factors, strict=True):
        posterior[name] = Gamma.matching(x, np.zeros_like(x))
    return in_float32(posterior)
