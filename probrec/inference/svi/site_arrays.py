"""The arrays that go into each site's log density."""

import jax
import numpyro.distributions as dist

from probrec.distributions.base import ARGUMENTS, FactorLikelihood
from probrec.distributions.traces import Message, Trace, Values
from probrec.inference.svi.distributions import GAMMA_PRIORS, unwrap


def arrays_by_site(trace: Trace) -> dict[str, Values]:
    return {site: _arrays_of(message) for site, message in trace.items() if message["type"] == "sample"}


def _arrays_of(message: Message) -> Values:
    """The arrays in a site's log density: by name if they may have a closed form, and else by number."""
    distribution: dist.Distribution = unwrap(message["fn"])
    others = []
    if isinstance(distribution, FactorLikelihood):
        named = {name: getattr(distribution, name) for name in ARGUMENTS} | distribution.parameters
        if distribution.extra_weights is not None:
            named["extra_weights"] = distribution.extra_weights
        others = distribution.hidden_arguments
    elif type(distribution) in (*GAMMA_PRIORS, dist.Normal):
        named = {name: getattr(distribution, name) for name in distribution.arg_constraints}
    else:
        named = {}
        others = jax.tree.leaves(distribution)
    others += jax.tree.leaves(message["scale"])
    if message["is_observed"]:
        others += [leaf for leaf in jax.tree.leaves(message["value"]) if isinstance(leaf, jax.core.Tracer)]
    return named | {str(number): array for number, array in enumerate(others)}
