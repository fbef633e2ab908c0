"""E[log p] of one site, for each pairing of prior and guide that has a closed form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions.transforms import ExpTransform

from probrec.distributions.likelihoods import ARGUMENTS, Factorization, FactorLikelihood
from probrec.inference.svi.guide import QuickGamma
from probrec.inference.updates.special import digamma, trigamma

LOWEST_LOG = -30.0


class Moments(NamedTuple):
    """Of a positive site, or of the exp of a Normal one."""

    mean: jax.Array
    mean_log: jax.Array

    @classmethod
    def of(cls, q: dist.Distribution) -> "Moments":
        if isinstance(q, dist.Normal | dist.LogNormal):
            return cls(jnp.exp(jnp.minimum(q.loc + q.scale**2 / 2, -LOWEST_LOG)), q.loc)
        if isinstance(q, dist.Dirichlet):
            total = q.concentration.sum(-1, keepdims=True)
            return cls(q.concentration / total, digamma(q.concentration) - digamma(total))
        return cls(q.concentration / q.rate, digamma(q.concentration) - jnp.log(q.rate))


LINEAR_ARGUMENTS = {"factorization": ARGUMENTS, "gamma": ("rate",)}


def kind_of(prior: dist.Distribution, q: dist.Distribution | None) -> str:
    if isinstance(prior, FactorLikelihood) and not isinstance(prior, Factorization):
        return "factorization"
    if isinstance(q, dist.Gamma | dist.LogNormal):
        kinds = {
            dist.Gamma: "gamma",
            QuickGamma: "gamma",
            dist.Exponential: "gamma",
            dist.LogNormal: "lognormal",
            dist.HalfNormal: "halfnormal",
        }
        return kinds.get(type(prior), "drawn")
    return (
        {dist.Dirichlet: "dirichlet", dist.Normal: "normal"}[type(q)] if type(prior) is type(q) else "drawn"
    )


def expected_log(
    kind: str, message: dict[str, Any], argument: Callable[[str, bool], jax.Array], z: Any, q: Any
) -> jax.Array:
    """E[log p] of one site, in its batch shape. `argument(name, geometric)` gives an argument's mean."""
    prior, value = core(message["fn"]), message["value"]
    if kind == "drawn":
        return message["fn"].log_prob(value)
    if kind == "factorization":
        prior.check_counts(value)
        return prior.bound(
            value, *([argument(name, geometric) for name in ARGUMENTS] for geometric in (True, False))
        )
    if kind == "gamma":
        shape = getattr(prior, "concentration", 1.0)
        logs = shape * jnp.log(argument("rate", True)) - gammaln(shape)
        logs += (shape - 1) * z.mean_log - argument("rate", False) * z.mean
    elif kind == "lognormal":
        squares = (z.mean_log - prior.loc) ** 2 + (
            q.scale**2 if isinstance(q, dist.LogNormal) else trigamma(q.concentration)
        )
        logs = -squares / (2 * prior.scale**2) - z.mean_log - jnp.log(prior.scale * math.sqrt(2 * math.pi))
    elif kind == "normal":
        logs = prior.log_prob(q.loc) - q.variance / (2 * prior.variance)
    elif kind == "halfnormal":
        logs = -(z.mean**2 + q.variance) / (2 * prior.scale**2) - jnp.log(
            prior.scale * math.sqrt(math.pi / 2)
        )
    else:
        shape = prior.concentration
        logs = (
            (shape - 1) * z.mean_log
            - gammaln(shape)
            + gammaln(shape.sum(-1, keepdims=True)) / shape.shape[-1]
        )
    return sum_event(logs, message)


def core(fn: dist.Distribution) -> dist.Distribution:
    """The distribution inside any `expand` and `to_event`."""
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn


def marginal_of(fn: dist.Distribution) -> dist.Distribution | None:
    """A guide's site as a Gamma, Dirichlet, Normal or LogNormal of the site's whole shape, if it is one."""
    q = core(fn)
    family = next(
        (f for f in (dist.Gamma, dist.Dirichlet, dist.Normal, dist.LogNormal) if isinstance(q, f)), None
    )
    if type(q) is dist.TransformedDistribution and len(q.transforms) == 1:  # as AutoNormal has it
        (transform,), q = q.transforms, core(q.base_dist)
        if type(getattr(transform, "base_transform", transform)) is ExpTransform and type(q) is dist.Normal:
            family = dist.LogNormal
    if family is None:
        return None
    arguments = {name: jnp.broadcast_to(getattr(q, name), fn.shape()) for name in family.arg_constraints}
    return family(**arguments, validate_args=False)


def sum_event(logs: jax.Array, message: dict[str, Any]) -> jax.Array:
    return logs.sum(range(-message["fn"].event_dim, 0))
