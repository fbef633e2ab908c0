"""A mean-field guide in the families that suit these models."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from probrec.distributions.traces import Message, Params, Program, Trace, Values, is_latent, run_abstractly
from probrec.errors import InputError
from probrec.inference.svi.dependence import find_dependence
from probrec.inference.svi.distributions import QuickDirichlet, QuickGamma, unwrap

Family = Literal["gamma", "log-normal", "dirichlet", "normal", "transformed"]

_FAMILY_OF_SUPPORT: dict[type, Family] = {
    type(constraints.positive): "gamma",
    type(constraints.nonnegative): "gamma",
    type(constraints.simplex): "dirichlet",
    type(constraints.real): "normal",
}
_INITIAL_CONCENTRATION = 3.0
_INITIAL_SCALE = 0.1


class Site(NamedTuple):
    """A latent site of the model."""

    family: Family  # of its guide
    shape: tuple[int, ...]
    event_dim: int
    plates: dict[str, int]  # each one's axis
    support: constraints.Constraint
    is_point: bool

    @property
    def is_positive(self) -> bool:
        return self.family in ("gamma", "log-normal")


class AutoConjugate:
    """Independent Gammas for positive sites, Dirichlets for simplices, and Normals for real ones.

    Any other support gets a transformed Normal, and a site with `infer={"point": True}` a point estimate.
    A positive site that is another's scale gets a LogNormal, as under a Gamma E[1 / scale²] may be infinite.
    The parameters are SITE_auto_concentration and SITE_auto_mean (Gamma), SITE_auto_concentration
    (Dirichlet), SITE_auto_loc and SITE_auto_scale (any Normal), or SITE_auto_mean (point).
    """

    def __init__(self, model: Callable[..., object]) -> None:
        self.model = model
        self.sites: dict[str, Site] = {}

    def __call__(self, *args: object, **kwargs: object) -> Values:
        self.find_sites(*args, **kwargs)
        return {name: numpyro.sample(name, _marginal(name, site)) for name, site in self.sites.items()}

    def find_sites(self, *args: object, **kwargs: object) -> None:
        """Fill in `sites`, from the first arguments that the guide is given."""
        if self.sites:
            return

        def run(values: Values) -> Trace:
            with handlers.block():
                return trace_at(lambda: self.model(*args, **kwargs), values)

        def latent_sites() -> dict[str, Site]:
            trace = run({})
            _refuse_subsampling(trace)
            sites = {name: _describe(message) for name, message in trace.items() if is_latent(message)}
            return sites | {
                name: sites[name]._replace(family="log-normal") for name in _scales(sites, trace, run)
            }

        self.sites = run_abstractly(latent_sites)

    def sample_posterior(
        self, key: jax.Array, params: Params, *, sample_shape: tuple[int, ...] = ()
    ) -> Values:
        with handlers.block(), handlers.substitute(data=params):
            marginals = {name: _marginal(name, site) for name, site in self.sites.items()}
        keys = dict(zip(marginals, jax.random.split(key, len(marginals)), strict=True))
        return {name: q.sample(keys[name], sample_shape) for name, q in marginals.items()}


def parameter(site: str, role: str) -> str:
    """The name of a parameter of a site's guide. Its role is "concentration", "mean", "loc" or "scale"."""
    return f"{site}_auto_{role}"


def site_of(name: str) -> str:
    """The inverse of `parameter`. Any other name stays as it is."""
    return name.rpartition("_auto_")[0] or name


# Reading the model


def trace_at(program: Program, values: Values, key: jax.Array | int = 0) -> Trace:
    """With these values for some sites and parameters, and ones for the other latent sites."""
    with_ones = handlers.substitute(handlers.seed(program, key), substitute_fn=_placeholder)
    with numpyro.validation_enabled(False):
        return handlers.trace(handlers.substitute(with_ones, values)).get_trace()


def _placeholder(message: Message) -> jax.Array | None:
    return jnp.ones(message["fn"].shape()) if is_latent(message) else None


def _scales(sites: dict[str, Site], trace: Trace, run: Callable[[Values], Trace]) -> set[str]:
    """The positive sites behind the `scale` of a prior, apart from precisions."""
    scaled = [name for name in sites if "scale" in unwrap(trace[name]["fn"]).arg_constraints]
    positive = {name: trace[name]["value"] for name, site in sites.items() if site.family == "gamma"}
    if not (scaled and positive):
        return set()

    def scales_at(values: Values) -> list[jax.Array]:
        trace = run(values)
        return [unwrap(trace[name]["fn"]).scale for name in scaled]

    uses = [use for scale in find_dependence(scales_at, positive) for use in scale.uses.items()]
    return {name for name, use in uses if not use.is_power(-0.5) and not sites[name].is_point}


def _refuse_subsampling(trace: Trace) -> None:
    for name, message in trace.items():
        if message["type"] == "plate":
            size, subsample_size = message["args"]
            if subsample_size not in (None, size):
                raise InputError(f"The plate {name!r} subsamples, which this guide does not support.")


def _describe(message: Message) -> Site:
    prior = message["fn"]
    support = prior.support
    while type(support) is constraints.independent:
        support = support.base_constraint
    if support.is_discrete or not _has_fixed_bounds(support):
        raise InputError(
            f"The site {message['name']!r} has the support {support}. A latent site must be continuous, "
            "with fixed bounds, and the counts must be observed with obs=data.counts."
        )
    return Site(
        family=_FAMILY_OF_SUPPORT.get(type(support), "transformed"),
        shape=tuple(prior.shape()),
        event_dim=prior.event_dim,
        plates={frame.name: len(prior.batch_shape) + frame.dim for frame in message["cond_indep_stack"]},
        support=support,
        is_point=bool(message["infer"].get("point")),
    )


def _has_fixed_bounds(support: constraints.Constraint) -> bool:
    """In an abstract run, a bound that the model computes has no value."""
    try:
        jax.tree.map(np.asarray, support)
    except jax.errors.TracerArrayConversionError:
        return False
    return True


# One site's guide


def _marginal(name: str, site: Site) -> dist.Distribution:
    if site.is_point:
        return _point(name, site)
    if site.family == "gamma":
        return _gamma(name, site)
    if site.family == "dirichlet":
        return _dirichlet(name, site)
    return _normal(name, site)


def _gamma(name: str, site: Site) -> dist.Distribution:
    concentration = _positive_param(name, "concentration", jnp.full(site.shape, _INITIAL_CONCENTRATION))
    mean = _positive_param(name, "mean", partial(_near_one, site))
    return QuickGamma(concentration, concentration / mean).to_event(site.event_dim)


def _dirichlet(name: str, site: Site) -> dist.Distribution:
    concentration = _positive_param(name, "concentration", partial(_near_one, site))
    return QuickDirichlet(concentration).to_event(site.event_dim - 1)


def _normal(name: str, site: Site) -> dist.Distribution:
    loc = numpyro.param(parameter(name, "loc"), partial(_near_zero, site))
    scale = _positive_param(name, "scale", jnp.full(loc.shape, _INITIAL_SCALE))
    q = dist.Normal(loc, scale)
    if site.family == "log-normal":
        q = dist.LogNormal(loc, scale)
    elif site.family == "transformed":
        q = dist.TransformedDistribution(q, biject_to(site.support))
    return q.to_event(site.event_dim - q.event_dim)


def _point(name: str, site: Site) -> dist.Distribution:
    def inside_support(key: jax.Array) -> jax.Array:
        return biject_to(site.support)(_near_zero(site, key))

    if site.family == "dirichlet":  # NumPyro's stick-breaking would lose the end of a long simplex
        weights = _positive_param(name, "mean", partial(_near_one, site))
        point = weights / weights.sum(-1, keepdims=True)
    else:
        point = numpyro.param(parameter(name, "mean"), inside_support, constraint=site.support)
    return dist.Delta(point, event_dim=site.event_dim)


def _positive_param(site: str, role: str, start: jax.Array | Callable[[jax.Array], jax.Array]) -> jax.Array:
    return numpyro.param(parameter(site, role), start, constraint=constraints.positive)


def _near_one(site: Site, key: jax.Array) -> jax.Array:
    """A start with noise, because equal factors would stay equal."""
    return jax.random.uniform(key, site.shape, minval=0.5, maxval=1.5)


def _near_zero(site: Site, key: jax.Array) -> jax.Array:
    """A start in the site's unconstrained space."""
    shape = biject_to(site.support).inverse_shape(site.shape)
    return jax.random.uniform(key, shape, minval=-0.5, maxval=0.5)
