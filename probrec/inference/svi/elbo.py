"""An ELBO that takes expectations in closed form where they exist, and samples only what is left."""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import ELBO

from probrec.distributions.base import FactorLikelihood
from probrec.distributions.traces import Message, Params, Program, Trace, Values, is_latent, values_of
from probrec.errors import InputError
from probrec.inference.svi.closed_forms import (
    NEEDS,
    ClosedForm,
    Expected,
    expected_log_likelihood,
    expected_log_prior,
)
from probrec.inference.svi.dependence import Arguments, find_dependence
from probrec.inference.svi.distributions import unwrap
from probrec.inference.svi.marginals import (
    Marginals,
    NormalMoments,
    SiteMoments,
    entropy,
    independent_marginals,
    moments_of,
    values_at_means,
    variance_of,
)
from probrec.inference.svi.site_arrays import arrays_by_site
from probrec.inference.svi.terms import plan


class ClosedFormELBO(ELBO):
    """For `numpyro.infer.SVI`, with any reparametrised guide.

    Independent Gamma, LogNormal, Dirichlet and Normal sites of the guide are integrated out of Gamma,
    Exponential, Dirichlet, Normal, LogNormal and HalfNormal priors, out of the Gaussian factorization, and
    out of those of counts, where the usual bound log Σ exp E[log term] stands for E[log Σ term]. All other
    terms use one draw.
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


class Objective:
    """The ELBO at given parameters and one draw of the guide. Unused draws cost nothing under `jit`."""

    def __init__(self, key: jax.Array, params: Params, model: Program, guide: Program) -> None:
        model_key, guide_key = jax.random.split(key)
        self._guide_trace = _run(guide, guide_key, params, {})
        self.draws = values_of(self._guide_trace, "sample")

        fixed = params | values_of(self._guide_trace, "plate")  # every later run keeps the guide's subsample
        run_model = partial(_run, model, model_key, fixed)
        self.trace = run_model(self.draws)
        self._check_guide_is_complete()

        self.marginals = independent_marginals(self._guide_trace, partial(_run, guide, guide_key, fixed))
        self.moments = {site: moments_of(q) for site, q in self.marginals.items()}

        # Under `jit` the model's own code runs only once more, however often the terms need it.
        self._arrays_at = jax.jit(lambda values: arrays_by_site(run_model(values)))
        arguments: dict[str, Arguments] = find_dependence(self._arrays_at, self.draws)
        self.terms = {site: plan(self.trace[site], arguments[site], self.marginals) for site in arguments}
        self.sampled_sites = {site for term in self.terms.values() for site in term.sampled_sites}

    def conjugate_sites(self) -> list[str]:
        """The sites whose best Gamma or Normal is known, given the others, in the model's order.

        The expected log joint, or its bound, is linear in a Gamma site's E[z] and E[log z]. It is quadratic
        in a Normal site's mean, and linear in its variance.
        """
        forms = (ClosedForm.GAMMA, ClosedForm.NORMAL)
        candidates = {site for site, term in self.terms.items() if term.closed_form in forms}
        exponents = {
            site for term in self.terms.values() for site, use in term.exact_sites.items() if use.is_exp
        }
        conjugate = candidates - self.sampled_sites - exponents
        return [site for site in self.trace if site in conjugate and not self._is_log_normal(site)]

    @numpyro.validation_enabled(False)  # a long simplex misses 1 by more than NumPyro allows
    def elbo(self) -> jax.Array:
        return self.log_joint(self.moments) + self._entropy()

    def log_joint(self, moments: Mapping[str, SiteMoments], involving: str | None = None) -> jax.Array:
        """E[log p] under these moments: of all the terms, or of those in which one site appears."""
        total = jnp.asarray(0.0)
        for site, term in self.terms.items():
            if involving is None or involving == site or involving in term.parents:
                total += _scaled_sum(self._expected_log_prob(site, moments), self.trace[site])
        return total

    def argument_at(self, site: str, argument: str, values: Values) -> jax.Array:
        """An argument of a site's distribution, with these values for some sites and draws for the rest."""
        if not values:
            return getattr(unwrap(self.trace[site]["fn"]), argument)
        return self._arrays_at(self.draws | values)[site][argument]

    def _is_log_normal(self, site: str) -> bool:
        return isinstance(self.marginals[site], dist.LogNormal)

    def _check_guide_is_complete(self) -> None:
        latent_sites = [site for site, message in self.trace.items() if is_latent(message)]
        unguided = [site for site in latent_sites if site not in self.draws]
        if unguided:
            raise InputError(f"The guide has no site for {', '.join(unguided)}.")

    def _expected_log_prob(self, site: str, moments: Mapping[str, SiteMoments]) -> jax.Array:
        """One site's E[log p], in its batch shape."""
        message = self.trace[site]
        term = self.terms[site]
        if term.closed_form is None:
            return message["fn"].log_prob(message["value"])

        needed = [name for name in NEEDS.get(term.closed_form, ()) if name in term.arguments]
        expected = {name: self._expected(site, name, moments) for name in needed}
        distribution = unwrap(message["fn"])
        if isinstance(distribution, FactorLikelihood):
            return expected_log_likelihood(distribution, message["value"], expected)  # type: ignore[arg-type]
        q = self.marginals[site]
        by_entry = expected_log_prior(term.closed_form, distribution, q, moments[site], expected)
        return _sum_event(by_entry, message)

    def _expected(self, site: str, argument: str, moments: Mapping[str, SiteMoments]) -> Expected:
        term = self.terms[site]
        geometric = {}
        arithmetic = {}
        raised = {}
        for parent, use in term.exact_sites.items():
            if parent in term.arguments[argument].uses:
                z = moments[parent]
                geometric[parent], arithmetic[parent] = values_at_means(z, use.is_exp)
                if isinstance(z, NormalMoments) and not use.is_exp:
                    raised[parent] = z.mean + jnp.sqrt(z.variance)

        read = partial(self.argument_at, site, argument)
        mean = read(arithmetic)
        if raised:
            return Expected(mean, mean, variance_of(read, arithmetic, raised))
        return Expected(read(geometric), mean, jnp.zeros_like(mean))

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
