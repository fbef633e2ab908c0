"""An ELBO that takes expectations in closed form where they exist, and samples only what is left."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import ELBO

from probrec.distributions.likelihoods import ARGUMENTS, FactorLikelihood
from probrec.errors import InputError
from probrec.inference.svi.closed_forms import (
    LINEAR_ARGUMENTS,
    LOWEST_LOG,
    Moments,
    core,
    expected_log,
    kind_of,
    marginal_of,
    sum_event,
)
from probrec.inference.svi.dependence import Dependence, dependence
from probrec.inference.svi.guide import QuickGamma, is_latent
from probrec.inference.updates.special import entropy_of_shape

Values = dict[str, Any]
Trace = dict[str, dict[str, Any]]


class Term(NamedTuple):
    """How one site's E[log p] is taken."""

    kind: str
    arguments: dict[str, Dependence]
    expected: frozenset[str]  # the arguments whose expectations are exact
    drawn: frozenset[str]  # the sites whose draws it uses


class ClosedFormELBO(ELBO):
    """For `numpyro.infer.SVI`, with any reparametrised guide.

    Independent Gamma, LogNormal, Dirichlet and Normal sites of the guide are integrated out of Gamma,
    Exponential, Dirichlet, Normal, LogNormal and HalfNormal priors, and out of the built-in factorizations,
    where the usual bound log Σ_k exp E[log θβ] stands for E[log Σ_k θβ]. All other terms use one draw.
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
        plates = {name: m["value"] for name, m in self._guide_trace.items() if m["type"] == "plate"}
        self.draws = {name: m["value"] for name, m in self._guide_trace.items() if m["type"] == "sample"}
        self.run = partial(_run, model, model_key, params | plates)
        self.trace = self.run(self.draws)
        if unguided := [name for name, m in self.trace.items() if is_latent(m) and name not in self.draws]:
            raise InputError(f"The guide has no site for {', '.join(unguided)}.")

        self.marginals = _independent_marginals(
            self._guide_trace, partial(_run, guide, guide_key, params | plates)
        )
        self.moments = {name: Moments.of(q) for name, q in self.marginals.items()}
        forms = {
            name: "log" if isinstance(q, dist.Normal) else "product" for name, q in self.marginals.items()
        }
        found = dependence(lambda values: _arguments(self.run(values)), self.draws, forms)
        self.terms = {name: self._plan(name, arguments) for name, arguments in found.items()}

    def _plan(self, name: str, arguments: dict[str, Dependence]) -> Term:
        kind = kind_of(core(self.trace[name]["fn"]), self.marginals.get(name))
        expected = frozenset(
            argument
            for argument in LINEAR_ARGUMENTS.get(kind, ())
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

    @numpyro.validation_enabled(False)  # a long simplex misses 1 by more than NumPyro allows
    def elbo(self) -> jax.Array:
        return self.log_joint(self.moments) + self._entropy()

    def log_joint(self, moments: dict[str, Moments], touching: str | None = None) -> Any:
        """E[log p], of all the terms or of those in which one site appears."""

        @cache
        def trace_at(geometric: bool) -> Trace:
            values = {
                name: jnp.exp(jnp.maximum(m.mean_log, LOWEST_LOG)) if geometric else m.mean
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
                logs = expected_log(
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
                    sum_event(entropy_of_shape(q.concentration) - jnp.log(q.rate), message), message
                )
            elif isinstance(q, dist.Normal | dist.LogNormal):
                total += _scaled_sum(sum_event(q.entropy(), message), message)
            elif q is not None:
                total += _scaled_sum(sum_event(q.entropy()[..., None], message), message)
            elif type(core(message.get("fn"))) is dist.Delta:  # its log_prob compares floats for equality
                total -= _scaled_sum(core(message["fn"]).log_density, message)
            elif message["type"] == "sample":
                total -= _scaled_sum(message["fn"].log_prob(message["value"]), message)
        return total


def _run(function: Callable[[], Any], key: jax.Array, params: Values, values: Values) -> Trace:
    with numpyro.validation_enabled(False):
        return handlers.trace(handlers.substitute(handlers.seed(function, key), params | values)).get_trace()


def _arguments(trace: Trace) -> dict[str, Values]:
    """Each sample site's arrays: those that may enter linearly by name, and the rest by number."""
    found = {}
    for name, message in trace.items():
        if message["type"] == "sample":
            fn = core(message["fn"])
            names = fn.arg_constraints if type(fn) in (dist.Gamma, QuickGamma, dist.Exponential) else ()
            others = [] if names else jax.tree.leaves(fn)
            if isinstance(fn, FactorLikelihood):  # a pair shows what a custom family closes over
                names, others = ARGUMENTS, jax.tree.leaves(fn.pair(jnp.ones(())))
            arrays = {argument: getattr(fn, argument) for argument in names}
            others += jax.tree.leaves(
                (message["scale"], message["value"] if message["is_observed"] else None)
            )
            found[name] = arrays | {str(number): array for number, array in enumerate(others)}
    return found


def _sites(arguments: dict[str, Dependence], leaving_out: Any) -> frozenset[str]:
    return frozenset().union(*(found.sites for name, found in arguments.items() if name not in leaving_out))


def guide_marginals(params: Values, guide: Callable[[], Any]) -> Values:
    """`Objective.marginals`, without running the model."""
    run = partial(_run, guide, jax.random.key(0), params)
    return _independent_marginals(run({}), run)


def _independent_marginals(trace: Trace, run_guide: Callable[[Values], Trace]) -> Values:
    """Of the guide's sites that depend on no other, and on which no other depends."""
    draws = {name: message["value"] for name, message in trace.items() if is_latent(message)}
    found = dependence(lambda values: _arguments(run_guide(values)), draws, {})
    entangled = {
        site
        for name, arguments in found.items()
        if (parents := _sites(arguments, ()))
        for site in (name, *parents)
    }
    marginals = {name: marginal_of(trace[name]["fn"]) for name in draws if name not in entangled}
    return {name: q for name, q in marginals.items() if q is not None}


def _scaled_sum(logs: jax.Array, message: dict[str, Any]) -> jax.Array:
    return jnp.sum(logs if message["scale"] is None else message["scale"] * logs)
