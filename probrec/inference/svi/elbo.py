"""An ELBO that takes expectations in closed form where they exist, and samples only what is left."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import ELBO

from probrec.distributions.traces import Message, Params, Program, Trace, Values, is_latent, values_of
from probrec.errors import InputError
from probrec.inference.svi.closed_forms import (
    LINEAR_ARGUMENTS,
    ClosedForm,
    Means,
    expected_log_likelihood,
    expected_log_prior,
    find_closed_form,
)
from probrec.inference.svi.dependence import Arguments, Form, find_dependence, sites_behind
from probrec.inference.svi.distributions import unwrap
from probrec.inference.svi.marginals import Marginals, Moments, entropy, independent_marginals


class ClosedFormELBO(ELBO):
    """For `numpyro.infer.SVI`, with any reparametrised guide.

    Independent Gamma, LogNormal, Dirichlet and Normal sites of the guide are integrated out of Gamma,
    Exponential, Dirichlet, Normal, LogNormal and HalfNormal priors, and out of the built-in factorizations,
    where the usual bound log Σ_k exp E[log θβ] stands for E[log Σ_k θβ]. All other terms use one draw.
    """

    def loss(
        self,
        rng_key: jax.Array,
        param_map: Params,
        model: Callable[..., object],
        guide: Callable[..., object],
        *args: object,
        **kwargs: object,
    ) -> jax.Array:
        model = partial(model, *args, **kwargs)
        guide = partial(guide, *args, **kwargs)

        def particle_elbo(key: jax.Array) -> jax.Array:
            return Objective(key, param_map, model, guide).elbo()

        if self.num_particles == 1:
            return -particle_elbo(rng_key)
        keys = jax.random.split(rng_key, self.num_particles)
        if callable(self.vectorize_particles):
            return -self.vectorize_particles(particle_elbo, keys).mean()
        if self.vectorize_particles:
            return -jax.vmap(particle_elbo)(keys).mean()
        return -jax.lax.map(particle_elbo, keys).mean()


class Term(NamedTuple):
    """How one site's E[log p] is taken."""

    closed_form: ClosedForm | None  # with none, its log density at a draw stands for it
    arguments: Arguments
    exact_arguments: frozenset[str]  # those whose means are known in closed form
    sampled_sites: frozenset[str]  # those whose draws it uses

    @property
    def parents(self) -> frozenset[str]:
        return sites_behind(self.arguments.values())


class Objective:
    """The ELBO at given parameters and one draw of the guide. Unused draws cost nothing under `jit`."""

    def __init__(self, key: jax.Array, params: Params, model: Program, guide: Program) -> None:
        model_key, guide_key = jax.random.split(key)
        self._guide_trace = _run(guide, guide_key, params, {})
        self.draws = values_of(self._guide_trace, "sample")

        fixed = params | values_of(self._guide_trace, "plate")  # every later run keeps the guide's subsample
        self._run_model = partial(_run, model, model_key, fixed)
        self.trace = self._run_model(self.draws)
        self._check_guide_is_complete()

        self.marginals = independent_marginals(self._guide_trace, partial(_run, guide, guide_key, fixed))
        self.moments = {site: Moments.of(q) for site, q in self.marginals.items()}
        self._normal_sites = {site for site, q in self.marginals.items() if isinstance(q, dist.Normal)}

        forms = dict.fromkeys(self.marginals, Form.PRODUCT)
        forms |= dict.fromkeys(self._normal_sites, Form.LOG_PRODUCT)
        arguments_by_site = find_dependence(self._run_model, self.draws, forms)
        self.terms = {site: self._plan(site, arguments) for site, arguments in arguments_by_site.items()}
        self.sampled_sites = {site for term in self.terms.values() for site in term.sampled_sites}

    def conjugate_sites(self) -> list[str]:
        """The Gamma sites in which the expected log joint is linear in E[z] and E[log z], or bounded so."""
        gamma_sites = {site for site, term in self.terms.items() if term.closed_form is ClosedForm.GAMMA}
        conjugate = gamma_sites - self.sampled_sites
        return [site for site in self.trace if site in conjugate]

    @numpyro.validation_enabled(False)  # a long simplex misses 1 by more than NumPyro allows
    def elbo(self) -> jax.Array:
        return self.log_joint(self.moments) + self._entropy()

    def log_joint(self, moments: Mapping[str, Moments], involving: str | None = None) -> jax.Array:
        """E[log p] under these moments: of all the terms, or of those in which one site appears."""
        at_means = _ModelAtMeans(self.run_at, moments)
        total = jnp.asarray(0.0)
        for site, term in self.terms.items():
            if involving is None or involving == site or involving in term.parents:
                total += _scaled_sum(self._expected_log_prob(site, at_means), self.trace[site])
        return total

    def run_at(self, factors: Values) -> Trace:
        """The model with these values for these sites (or a Normal one's exp), and draws for the rest."""
        logs = {site: jnp.log(value) for site, value in factors.items() if site in self._normal_sites}
        return self._run_model(self.draws | factors | logs)

    def _check_guide_is_complete(self) -> None:
        latent_sites = [site for site, message in self.trace.items() if is_latent(message)]
        unguided = [site for site in latent_sites if site not in self.draws]
        if unguided:
            raise InputError(f"The guide has no site for {', '.join(unguided)}.")

    def _plan(self, site: str, arguments: Arguments) -> Term:
        closed_form = find_closed_form(unwrap(self.trace[site]["fn"]), self.marginals.get(site))
        linear_arguments = LINEAR_ARGUMENTS.get(closed_form, ())
        exact = frozenset(name for name in linear_arguments if self._has_exact_means(name, arguments))

        sampled: set[str] = set()
        for name, argument in arguments.items():
            sampled |= argument.sites.difference(self.marginals) if name in exact else argument.sites
        if closed_form is None and site in self.draws:
            sampled.add(site)
        return Term(closed_form, arguments, exact, frozenset(sampled))

    def _has_exact_means(self, name: str, arguments: Arguments) -> bool:
        """An argument must be a product, and independent of the other arguments."""
        others = sites_behind(argument for other, argument in arguments.items() if other != name)
        shared_sites = arguments[name].sites & others
        return arguments[name].is_product and shared_sites.isdisjoint(self.marginals)

    def _expected_log_prob(self, site: str, at_means: "_ModelAtMeans") -> jax.Array:
        """One site's E[log p], in its batch shape."""
        message = self.trace[site]
        closed_form = self.terms[site].closed_form
        if closed_form is None:
            return message["fn"].log_prob(message["value"])

        distribution = unwrap(message["fn"])
        means = {name: self._means(site, name, at_means) for name in LINEAR_ARGUMENTS.get(closed_form, ())}
        if closed_form is ClosedForm.FACTORIZATION:
            return expected_log_likelihood(distribution, message["value"], means)
        moments = at_means.moments[site]
        by_entry = expected_log_prior(closed_form, distribution, self.marginals[site], moments, means)
        return _sum_event(by_entry, message)

    def _means(self, site: str, argument: str, at_means: "_ModelAtMeans") -> Means:
        def read(trace: Trace) -> jax.Array:
            return getattr(unwrap(trace[site]["fn"]), argument)

        term = self.terms[site]
        if argument in term.exact_arguments and term.arguments[argument].sites:
            return Means(read(at_means.geometric), read(at_means.arithmetic))
        return Means(read(self.trace), read(self.trace))

    def _entropy(self) -> jax.Array:
        total = jnp.asarray(0.0)
        for site in self.draws:
            message = self._guide_trace[site]
            q = unwrap(message["fn"])
            if site in self.marginals:
                site_entropy = _sum_event(entropy(self.marginals[site]), message)
            elif type(q) is dist.Delta:  # its log_prob compares floats for equality
                site_entropy = -q.log_density
            else:
                site_entropy = -message["fn"].log_prob(message["value"])
            total += _scaled_sum(site_entropy, message)
        return total


class _ModelAtMeans:
    """The model's traces with its sites at their means. Each is run only if a term reads it."""

    def __init__(self, run_at: Callable[[Values], Trace], moments: Mapping[str, Moments]) -> None:
        self._run_at = run_at
        self.moments = moments

    @cached_property
    def geometric(self) -> Trace:
        return self._run_at({site: z.geometric_mean for site, z in self.moments.items()})

    @cached_property
    def arithmetic(self) -> Trace:
        return self._run_at({site: z.mean for site, z in self.moments.items()})


def guide_marginals(params: Params, guide: Program) -> Marginals:
    """`Objective.marginals`, without running the model."""
    run_guide = partial(_run, guide, jax.random.key(0), params)
    return independent_marginals(run_guide({}), run_guide)


def _run(program: Program, key: jax.Array, params: Params, values: Values) -> Trace:
    substituted = handlers.substitute(handlers.seed(program, key), params | values)
    with numpyro.validation_enabled(False):
        return handlers.trace(substituted).get_trace()


def _sum_event(by_entry: jax.Array, message: Message) -> jax.Array:
    return by_entry.sum(range(-message["fn"].event_dim, 0))


def _scaled_sum(log_probs: jax.Array, message: Message) -> jax.Array:
    scale = message["scale"]
    return jnp.sum(log_probs if scale is None else scale * log_probs)
