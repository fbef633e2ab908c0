"""E[log p] of one site, for each pairing of prior and guide that has a closed form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from probrec.inference.special import digamma, trigamma
from probrec.models.poisson import PoissonFactorization, weighted_log_rates
from probrec.sparse.compiler import column_sums

LOWEST_LOG = -30.0


class Moments(NamedTuple):
    """Of a positive site, or of the exp of a Normal one."""

    mean: jax.Array
    mean_log: jax.Array

    @classmethod
    def of(cls, q: dist.Distribution) -> "Moments":
        if isinstance(q, dist.Normal):
            return cls(jnp.exp(jnp.minimum(q.loc + q.variance / 2, -LOWEST_LOG)), q.loc)
        if isinstance(q, dist.Dirichlet):
            total = q.concentration.sum(-1, keepdims=True)
            return cls(q.concentration / total, digamma(q.concentration) - digamma(total))
        return cls(q.concentration / q.rate, digamma(q.concentration) - jnp.log(q.rate))


LINEAR_ARGUMENTS = {"poisson": ("user_factors", "item_factors"), "gamma": ("rate",)}


def kind_of(prior: dist.Distribution, q: dist.Distribution | None) -> str:
    if type(prior) is PoissonFactorization:
        return "poisson"
    if isinstance(q, dist.Gamma):
        kinds = {
            dist.Gamma: "gamma",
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
    if kind == "poisson":
        prior.check_counts(value)
        logs = weighted_log_rates(value, argument("user_factors", True), argument("item_factors", True))
        exposure = column_sums(argument("item_factors", False))
        return logs - (argument("user_factors", False) * exposure).sum(1) - value.log_factorials
    if kind == "gamma":
        shape = getattr(prior, "concentration", 1.0)
        logs = shape * jnp.log(argument("rate", True)) - gammaln(shape)
        logs += (shape - 1) * z.mean_log - argument("rate", False) * z.mean
    elif kind == "lognormal":
        squares = (z.mean_log - prior.loc) ** 2 + trigamma(q.concentration)
        logs = -squares / (2 * prior.scale**2) - z.mean_log - jnp.log(prior.scale * math.sqrt(2 * math.pi))
    elif kind == "normal":
        logs = prior.log_prob(q.loc) - q.variance / (2 * prior.variance)
    elif kind == "halfnormal":
        logs = -z.mean * (z.mean + 1 / q.rate) / (2 * prior.scale**2) - jnp.log(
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


def sum_event(logs: jax.Array, message: dict[str, Any]) -> jax.Array:
    return logs.sum(range(-message["fn"].event_dim, 0))
