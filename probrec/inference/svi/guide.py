"""A mean-field guide in the families that suit these models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from probrec.errors import InputError

_BOOST = 3
_FAMILIES = {
    type(constraints.positive): "gamma",
    type(constraints.nonnegative): "gamma",
    type(constraints.simplex): "dirichlet",
    type(constraints.real): "normal",
}


class Site(NamedTuple):
    family: str  # "gamma", "dirichlet", "normal" or "transformed"
    shape: tuple[int, ...]
    event_dim: int
    plates: tuple[str, ...]
    support: Any
    is_point: bool


class AutoConjugate:
    """Independent Gammas for positive sites, Dirichlets for simplices, and Normals for real ones.

    Any other support gets a transformed Normal, and a site with `infer={"point": True}` a point estimate.
    The parameters are SITE_auto_concentration and SITE_auto_mean (Gamma), SITE_auto_concentration
    (Dirichlet), SITE_auto_loc and SITE_auto_scale (Normal), or SITE_auto_mean (point).
    """

    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model
        self.sites: dict[str, Site] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, jax.Array]:
        self.find_sites(*args, **kwargs)
        return {name: numpyro.sample(name, _marginal(name, site)) for name, site in self.sites.items()}

    def find_sites(self, *args: Any, **kwargs: Any) -> None:
        def look() -> None:
            with handlers.block():
                model = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=_placeholder)
                trace = handlers.trace(model).get_trace(*args, **kwargs)
            for name, message in trace.items():
                if message["type"] == "plate" and message["args"][1] not in (None, message["args"][0]):
                    raise InputError(f"The plate {name!r} subsamples, which this guide does not support.")
                if is_latent(message):
                    fn, plates = message["fn"], tuple(frame.name for frame in message["cond_indep_stack"])
                    support, is_point = _support(name, fn), message["infer"].get("point", False)
                    self.sites[name] = Site(
                        _FAMILIES.get(type(support), "transformed"),
                        tuple(fn.shape()),
                        fn.event_dim,
                        plates,
                        support,
                        is_point,
                    )

        if not self.sites:
            with numpyro.validation_enabled(False):
                jax.eval_shape(look)

    def sample_posterior(
        self, key: jax.Array, params: dict[str, Any], *, sample_shape: tuple[int, ...] = ()
    ) -> dict[str, jax.Array]:
        with handlers.block(), handlers.substitute(data=params):
            marginals = {name: _marginal(name, site) for name, site in self.sites.items()}
        keys = jax.random.split(key, len(marginals))
        return {
            name: q.sample(key, sample_shape) for (name, q), key in zip(marginals.items(), keys, strict=True)
        }


def parameter(site: str, name: str) -> str:
    return f"{site}_auto_{name}"


def is_latent(message: dict[str, Any]) -> bool:
    return message["type"] == "sample" and not message["is_observed"]


def _placeholder(message: dict[str, Any]) -> jax.Array | None:
    return jnp.ones(message["fn"].shape()) if is_latent(message) else None


def _support(name: str, fn: dist.Distribution) -> Any:
    support = fn.support
    while type(support) is constraints.independent:
        support = support.base_constraint
    if support.is_discrete or any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(support)):
        raise InputError(
            f"The site {name!r} has the support {support}. A latent site must be continuous, "
            "with fixed bounds, and the counts must be observed with obs=data.counts."
        )
    return support


def _marginal(name: str, site: Site) -> dist.Distribution:
    def jittered(key: jax.Array) -> jax.Array:  # equal factors would stay equal
        return jax.random.uniform(key, site.shape, minval=0.5, maxval=1.5)

    def free(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, to_support.inverse_shape(site.shape), minval=-0.5, maxval=0.5)

    def positive(role: str, start: Any) -> jax.Array:
        return numpyro.param(parameter(name, role), start, constraint=constraints.positive)

    to_support = biject_to(site.support)
    if site.is_point and site.family == "dirichlet":  # breaking a stick in thousands would lose its end
        weights = positive("mean", jittered)
        return dist.Delta(weights / weights.sum(-1, keepdims=True), event_dim=site.event_dim)
    if site.is_point:
        point = numpyro.param(
            parameter(name, "mean"), lambda key: to_support(free(key)), constraint=site.support
        )
        return dist.Delta(point, event_dim=site.event_dim)
    if site.family in ("normal", "transformed"):
        loc = numpyro.param(parameter(name, "loc"), free)
        normal = dist.Normal(loc, positive("scale", jnp.full(loc.shape, 0.1)))
        if site.family == "transformed":
            normal = dist.TransformedDistribution(normal, to_support)
        return normal.to_event(site.event_dim - normal.event_dim)
    if site.family == "dirichlet":
        return _QuickDirichlet(positive("concentration", jittered)).to_event(site.event_dim - 1)
    concentration = positive("concentration", jnp.full(site.shape, 3.0))
    return QuickGamma(concentration, concentration / positive("mean", jittered)).to_event(site.event_dim)


def _log_gamma_draw(key: jax.Array, concentration: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Differentiable, and with no rejection loop, which would cost many passes over the data.

    Gamma(a) = Gamma(a + 1) U^(1/a) holds exactly. After three such steps Wilson and Hilferty's cube of a
    Normal is within 0.003 of the distribution function.
    """
    normal_key, uniform_key = jax.random.split(key)
    boosted = concentration + _BOOST
    root = 1 - 1 / (9 * boosted) + jax.random.normal(normal_key, shape) / jnp.sqrt(9 * boosted)
    drops = jax.random.exponential(uniform_key, (_BOOST, *shape))
    shrinking = sum(drops[step] / (concentration + step) for step in range(_BOOST))
    return jnp.log(boosted) + 3 * jnp.log(jnp.maximum(root, 1e-3)) - shrinking


class QuickGamma(dist.Gamma):
    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        logs = _log_gamma_draw(key, self.concentration, self.shape(sample_shape)) - jnp.log(self.rate)
        return jnp.exp(jnp.maximum(logs, -40))


class _QuickDirichlet(dist.Dirichlet):
    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        logs = jax.nn.log_softmax(_log_gamma_draw(key, self.concentration, self.shape(sample_shape)))
        return jnp.exp(jnp.maximum(logs, -40))
