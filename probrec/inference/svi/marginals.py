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
from probrec.inference.svi.site_arrays import arrays_by_site
from probrec.inference.updates.special import digamma, entropy_of_shape

_MAX_LOG_MEAN = 30.0  # a product of two means within exp(±30) stays inside the range of float32
_FAMILIES = (dist.Gamma, dist.Dirichlet, dist.Normal, dist.LogNormal)

Marginals = dict[str, dist.Distribution]  # by site, each of one of those families and of the site's shape


class Moments(NamedTuple):
    """E[z] and E[log z] of a positive site."""

    mean: jax.Array
    mean_log: jax.Array

    @property
    def geometric_mean(self) -> jax.Array:
        return jnp.exp(jnp.maximum(self.mean_log, -_MAX_LOG_MEAN))


class NormalMoments(NamedTuple):
    mean: jax.Array
    variance: jax.Array

    @property
    def of_exp(self) -> Moments:
        log_mean = self.mean + self.variance / 2
        return Moments(jnp.exp(jnp.minimum(log_mean, _MAX_LOG_MEAN)), self.mean)


SiteMoments = Moments | NormalMoments


def moments_of(q: dist.Distribution) -> SiteMoments:
    if isinstance(q, dist.Normal):
        return NormalMoments(q.loc, q.scale**2)
    if isinstance(q, dist.LogNormal):
        return NormalMoments(q.loc, q.scale**2).of_exp
    if isinstance(q, dist.Dirichlet):
        total = q.concentration.sum(-1, keepdims=True)
        return Moments(q.concentration / total, digamma(q.concentration) - digamma(total))
    return Moments(q.concentration / q.rate, digamma(q.concentration) - jnp.log(q.rate))


def values_at_means(z: SiteMoments, is_exp: bool) -> tuple[jax.Array, jax.Array]:
    """The site's values at which it, or else its exp, has its geometric mean and its arithmetic one."""
    if isinstance(z, Moments):
        return z.geometric_mean, z.mean
    if is_exp:
        return jnp.log(z.of_exp.geometric_mean), jnp.log(z.of_exp.mean)
    return z.mean, z.mean


def variance_of(read: Callable[[Values], jax.Array], means: Values, raised: Values) -> jax.Array:
    """Of an array whose entries are each linear in one entry of each of some independent sites.

    `raised` has those sites a standard deviation above their `means`. The variance is then the sum of the
    squares of the array's differences in each site, in each two of them, and so on.
    """

    def differences(values: Values, sites: list[str]) -> list[jax.Array]:
        if not sites:
            return [read(values)]
        site, *others = sites
        low = differences(values, others)
        high = differences(values | {site: raised[site]}, others)
        return [*low, *(above - below for above, below in zip(high, low, strict=True))]

    mean, *changes = differences(means, list(raised))
    return sum((change**2 for change in changes), jnp.zeros_like(mean))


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
    for site, arguments in find_dependence(lambda values: arrays_by_site(run_guide(values)), draws).items():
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
