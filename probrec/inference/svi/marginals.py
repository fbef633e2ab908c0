"""A guide's sites that can be integrated out: independent Gammas, LogNormals, Dirichlets and Normals."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.transforms import ExpTransform, IndependentTransform

from probrec.distributions.traces import Trace, Values, is_latent
from probrec.inference.svi.dependence import find_dependence, sites_behind
from probrec.inference.svi.distributions import unwrap
from probrec.inference.updates.special import digamma, entropy_of_shape

_MAX_LOG_MEAN = 30.0  # a product of two means within exp(±30) stays inside the range of float32
_FAMILIES = (dist.Gamma, dist.Dirichlet, dist.Normal, dist.LogNormal)

Marginals = dict[str, dist.Distribution]  # by site, each of one of those families and of the site's shape


class Moments(NamedTuple):
    """E[z] and E[log z] of a positive site, or of the exp of a Normal one."""

    mean: jax.Array
    mean_log: jax.Array

    @classmethod
    def of(cls, q: dist.Distribution) -> "Moments":
        if isinstance(q, dist.Normal | dist.LogNormal):
            log_mean = q.loc + q.scale**2 / 2
            return cls(jnp.exp(jnp.minimum(log_mean, _MAX_LOG_MEAN)), q.loc)
        if isinstance(q, dist.Dirichlet):
            total = q.concentration.sum(-1, keepdims=True)
            return cls(q.concentration / total, digamma(q.concentration) - digamma(total))
        return cls(q.concentration / q.rate, digamma(q.concentration) - jnp.log(q.rate))

    @property
    def geometric_mean(self) -> jax.Array:
        return jnp.exp(jnp.maximum(self.mean_log, -_MAX_LOG_MEAN))


def entropy(q: dist.Distribution) -> jax.Array:
    """The entropy of each entry. A Dirichlet's has a last axis of length 1 in place of the simplex."""
    if isinstance(q, dist.Gamma):
        return entropy_of_shape(q.concentration) - jnp.log(q.rate)
    if isinstance(q, dist.Dirichlet):
        return q.entropy()[..., None]
    return q.entropy()


def independent_marginals(trace: Trace, run_guide: Callable[[Values], Trace]) -> Marginals:
    """Of the sites in a guide's trace that depend on no other, and on which no other depends."""
    draws = {site: message["value"] for site, message in trace.items() if is_latent(message)}
    dependent_sites: set[str] = set()
    for site, arguments in find_dependence(run_guide, draws, forms={}).items():
        parents = sites_behind(arguments.values())
        if parents:
            dependent_sites |= {site, *parents}

    marginals = {site: _marginal_of(trace[site]["fn"]) for site in draws if site not in dependent_sites}
    return {site: q for site, q in marginals.items() if q is not None}


def _marginal_of(distribution: dist.Distribution) -> dist.Distribution | None:
    """A guide's site with its parameters broadcast to its whole shape, if it is of a known family."""

    def rebuilt(family: type[dist.Distribution], source: dist.Distribution) -> dist.Distribution:
        shape = distribution.shape()
        arguments = {name: jnp.broadcast_to(getattr(source, name), shape) for name in family.arg_constraints}
        return family(**arguments, validate_args=False)

    q = unwrap(distribution)
    if _is_exp_of_normal(q):
        return rebuilt(dist.LogNormal, unwrap(q.base_dist))
    for family in _FAMILIES:
        if isinstance(q, family):
            return rebuilt(family, q)
    return None


def _is_exp_of_normal(q: dist.Distribution) -> bool:
    """`AutoNormal` writes a LogNormal in this way."""
    if type(q) is not dist.TransformedDistribution or len(q.transforms) != 1:
        return False
    transform = q.transforms[0]
    if isinstance(transform, IndependentTransform):
        transform = transform.base_transform
    return type(transform) is ExpTransform and type(unwrap(q.base_dist)) is dist.Normal
