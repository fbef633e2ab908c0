"""An ELBO that takes expectations in closed form where they exist, and samples only what is left."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro import handlers
from numpyro.infer import ELBO

from probrec.errors import InputError
from probrec.inference.dependence import Dependence, dependence
from probrec.inference.guide import is_latent
from probrec.inference.special import digamma, entropy_of_shape, trigamma
from probrec.models.poisson import PoissonFactorization, weighted_log_rates
from probrec.sparse.compiler import column_sums

_LOWEST_LOG = -30.0

Values = dict[str, Any]
Trace = dict[str, dict[str, Any]]


class Moments(NamedTuple):
    """Of a positive site, or of the exp of a Normal one."""

    mean: jax.Array
    mean_log: jax.Array

    @classmethod
    def of(cls, q: dist.Distribution) -> "Moments":
        if isinstance(q, dist.Normal):
            return cls(jnp.exp(jnp.minimum(q.loc + q.variance / 2, -_LOWEST_LOG)), q.loc)
        if isinstance(q, dist.Dirichlet):
            total = q.concentration.sum(-1, keepdims=True)
            return cls(q.concentration / total, digamma(q.concentration) - digamma(total))
        return cls(q.concentration / q.rate, digamma(q.concentration) - jnp.log(q.rate))


class Term(NamedTuple):
    """How one site's E[log p] is taken."""

    kind: str
    arguments: dict[str, Dependence]
    expected: frozenset[str]  # the arguments whose expectations are exact
    drawn: frozenset[str]  # the sites whose draws it uses


class ClosedFormELBO(ELBO):
    """For `numpyro.infer.SVI`, with any reparametrised guide.

    Independent Gamma, Dirichlet and Normal sites of the guide are integrated out of Gamma, Exponential,
    Dirichlet, Normal, LogNormal and HalfNormal priors, and out of `PoissonFactorization`, where the usual
    bound log Σ_k exp E[log θβ] stands for E[log Σ_k θβ]. All other terms use one draw.
    """

    def loss(
        self, rng_key: jax.Array, param_map: Values, model: Any, guide: Any, *args: Any, **kwargs: Any
    ) -> Any:
        def particle(key: jax.Array) -> jax.Array:
            return Objective(
                key, param_map, partial(model, *args, **kwargs), partial(guide, *args, **kwargs)
            ).elbo()

        if self.num_particles == 1:
            return -particle(rng_key)
        return -self.vectorize_particles_fn(particle, jax.random.split(rng_key, self.num_particles)).mean()


class Objective:
    """The ELBO at given parameters and one draw of the guide. Unused draws cost nothing under `jit`."""

    def __init__(
        self, key: jax.Array, params: Values, model: Callable[[], Any], guide: Callable[[], Any]
    ) -> None:
        model_key, guide_key = jax.random.split(key)
        self._guide_trace = _run(guide, guide_key, params, {})
        latent = {name: message for name, message in self._guide_trace.items() if is_latent(message)}
        plates = {name: m["value"] for name, m in self._guide_trace.items() if m["type"] == "plate"}
        self.draws = {name: m["value"] for name, m in self._guide_trace.items() if m["type"] == "sample"}
        self.run = partial(_run, model, model_key, params | plates)
        self.trace = self.run(self.draws)
        if unguided := [name for name, m in self.trace.items() if is_latent(m) and name not in self.draws]:
            raise InputError(f"The guide has no site for {', '.join(unguided)}.")

        entangled = _entangled(partial(_run, guide, guide_key, params | plates), self.draws)
        self.marginals = {
            name: _broadcast(message["fn"])
            for name, message in latent.items()
            if isinstance(core(message["fn"]), dist.Gamma | dist.Dirichlet | dist.Normal)
            and name not in entangled
        }
        self.moments = {name: Moments.of(q) for name, q in self.marginals.items()}
        forms = {
            name: "log" if isinstance(q, dist.Normal) else "product" for name, q in self.marginals.items()
        }
        found = dependence(lambda values: _arguments(self.run(values)), self.draws, forms)
        self.terms = {name: self._plan(name, arguments) for name, arguments in found.items()}

    def _plan(self, name: str, arguments: dict[str, Dependence]) -> Term:
        kind = _kind(core(self.trace[name]["fn"]), self.marginals.get(name))
        expected = frozenset(
            argument
            for argument in _LINEAR_ARGUMENTS.get(kind, ())
            if arguments[argument].is_product
            and not arguments[argument].sites & _sites(arguments, {argument}) & self.marginals.keys()
        )
        drawn = _sites(arguments, expected) | (_sites(arguments, ()) - self.marginals.keys())
        return Term(
            kind, arguments, expected, drawn | ({name} & self.draws.keys() if kind == "drawn" else set())
        )

    def conjugate_sites(self) -> list[str]:
        """The Gamma sites in which the expected log joint is linear in E[z] and E[log z], or bounded so."""
        drawn = frozenset().union(*(term.drawn for term in self.terms.values()))
        return [
            name
            for name in self.trace
            if name in self.terms and self.terms[name].kind == "gamma" and name not in drawn
        ]

    def run_at(self, factors: Values) -> Trace:
        """The model with these values for these sites (or a Normal one's exp), and draws for the rest."""
        normal = {name for name, q in self.marginals.items() if isinstance(q, dist.Normal)}
        return self.run(
            self.draws | {name: jnp.log(x) if name in normal else x for name, x in factors.items()}
        )

    def elbo(self) -> jax.Array:
        return self.log_joint(self.moments) + self._entropy()

    def log_joint(self, moments: dict[str, Moments], touching: str | None = None) -> Any:
        """E[log p], of all the terms or of those in which one site appears."""

        @cache
        def trace_at(geometric: bool) -> Trace:
            values = {
                name: jnp.exp(jnp.maximum(m.mean_log, _LOWEST_LOG)) if geometric else m.mean
                for name, m in moments.items()
            }
            return self.run_at(values)

        def argument(site: str, name: str, geometric: bool) -> jax.Array:
            exact = name in self.terms[site].expected and self.terms[site].arguments[name].sites
            return getattr(core((trace_at(geometric) if exact else self.trace)[site]["fn"]), name)

        total: Any = 0.0
        for name, term in self.terms.items():
            if touching in (None, name, *_sites(term.arguments, ())):
                message = self.trace[name]
                logs = _expected_log(
                    term.kind, message, partial(argument, name), moments.get(name), self.marginals.get(name)
                )
                total += _scaled_sum(logs, message)
        return total

    def _entropy(self) -> Any:
        total: Any = 0.0
        for name, message in self._guide_trace.items():
            q = self.marginals.get(name)
            if isinstance(q, dist.Gamma):
                total += _scaled_sum(
                    _sum_event(entropy_of_shape(q.concentration) - jnp.log(q.rate), message), message
                )
            elif isinstance(q, dist.Normal):
                total += _scaled_sum(_sum_event(q.entropy(), message), message)
            elif q is not None:
                total += _scaled_sum(_sum_event(q.entropy()[..., None], message), message)
            elif message["type"] == "sample":
                total -= _scaled_sum(message["fn"].log_prob(message["value"]), message)
        return total


_LINEAR_ARGUMENTS = {"poisson": ("user_factors", "item_factors"), "gamma": ("rate",)}


def _kind(prior: dist.Distribution, q: dist.Distribution | None) -> str:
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


def _expected_log(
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
    return _sum_event(logs, message)


def core(fn: dist.Distribution) -> dist.Distribution:
    """The distribution inside any `expand` and `to_event`."""
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn


def _broadcast(fn: dist.Distribution) -> dist.Distribution:
    q = core(fn)
    if isinstance(q, dist.Normal):
        return dist.Normal(*(jnp.broadcast_to(x, fn.shape()) for x in (q.loc, q.scale)), validate_args=False)
    concentration = jnp.broadcast_to(q.concentration, fn.shape())
    if isinstance(q, dist.Gamma):
        return dist.Gamma(concentration, q.rate, validate_args=False)
    return dist.Dirichlet(concentration, validate_args=False)


def _run(function: Callable[[], Any], key: jax.Array, params: Values, values: Values) -> Trace:
    with numpyro.validation_enabled(False):
        return handlers.trace(handlers.substitute(handlers.seed(function, key), params | values)).get_trace()


def _arguments(trace: Trace) -> dict[str, Values]:
    """Each sample site's arrays: those that may enter linearly by name, and the rest by number."""
    found = {}
    for name, message in trace.items():
        if message["type"] == "sample":
            fn = core(message["fn"])
            names = (
                fn.arg_constraints if type(fn) in (PoissonFactorization, dist.Gamma, dist.Exponential) else ()
            )
            arrays = {argument: getattr(fn, argument) for argument in names}
            others = [] if names else jax.tree.leaves(fn)
            others += jax.tree.leaves(
                (message["scale"], message["value"] if message["is_observed"] else None)
            )
            found[name] = arrays | {str(number): array for number, array in enumerate(others)}
    return found


def _sites(arguments: dict[str, Dependence], leaving_out: Any) -> frozenset[str]:
    return frozenset().union(*(found.sites for name, found in arguments.items() if name not in leaving_out))


def _entangled(run_guide: Callable[[Values], Trace], draws: Values) -> set[str]:
    """The sites of a guide that depend on another, or on which another depends."""
    found = dependence(lambda values: _arguments(run_guide(values)), draws, {})
    return {
        site
        for name, arguments in found.items()
        if (parents := _sites(arguments, ()))
        for site in (name, *parents)
    }


def _sum_event(logs: jax.Array, message: dict[str, Any]) -> jax.Array:
    return logs.sum(range(-message["fn"].event_dim, 0))


def _scaled_sum(logs: jax.Array, message: dict[str, Any]) -> jax.Array:
    return jnp.sum(logs if message["scale"] is None else message["scale"] * logs)
