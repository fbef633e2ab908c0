"""What one abstract run tells of a model. Nothing here depends on a site's name."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import ARGUMENTS, FactorLikelihood
from probrec.distributions.traces import Message, ModelFunction, Params, Trace, run_abstractly, values_of
from probrec.errors import InputError
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import AutoConjugate
from probrec.serving.posterior import Structure


class FactorSource(NamedTuple):
    """Where the likelihood's user factors, or its item factors, come from."""

    latent_site: str | None  # the last site of their shape on which they depend
    posterior_site: str  # that site, if it is a Gamma and is the factors themselves, or else a name of ours


class ModelAnalysis:
    """A model with its data and its default guide, and what the engines must know of them."""

    conjugate_sites: list[str]
    has_sampled_terms: bool  # whether the ELBO is noisy
    weight_shapes: Params  # the model's own parameters, as abstract arrays
    likelihood_parameters: list[str]  # its arguments beside the factors
    n_factors: int
    factor_sources: list[FactorSource]  # the users', and then the items'
    structure: Structure

    def __init__(self, model: ModelFunction, data: Interactions) -> None:
        self.model = model
        self.data = data.for_model(data.counts)
        self.guide = AutoConjugate(model)
        self.guide.find_sites(self.data)
        self.sites = self.guide.sites
        self.point_sites = [name for name, site in self.sites.items() if site.is_point]
        run_abstractly(self._analyse)

    def argument_site(self, argument: str) -> str:
        """The name in a posterior of an argument of the likelihood that is no site itself."""
        return f"{self._observed_site}.{argument}"

    def _analyse(self) -> None:
        model = partial(self.model, self.data)
        guide = partial(self.guide, self.data)
        objective = Objective(jax.random.key(0), {}, model, guide)
        self.conjugate_sites = objective.conjugate_sites()
        self.has_sampled_terms = not objective.sampled_sites.issubset(self.point_sites)
        self.weight_shapes = jax.tree.map(_shape_of, values_of(objective.trace, "param"))

        observed = self._find_likelihood(objective.trace)
        likelihood: FactorLikelihood = observed["fn"]
        likelihood.check_counts(observed["value"])
        self._observed_site = observed["name"]
        self.likelihood_parameters = list(likelihood.parameters)
        self.n_factors = likelihood.user_factors.shape[1]
        self.factor_sources = [self._find_source(objective, argument) for argument in ARGUMENTS]
        self.structure = self._find_structure(observed)

    def _find_likelihood(self, trace: Trace) -> Message:
        """A model may factorize other counts too, such as the items' words."""
        found = [message for message in trace.values() if isinstance(message.get("fn"), FactorLikelihood)]
        if len(found) > 1:
            found = [message for message in found if message["value"] is self.data.counts]
        if len(found) != 1:
            raise InputError(
                "A model needs one PoissonFactorization or other factorization of data.counts, "
                f"and this has {len(found)}."
            )
        return found[0]

    def _find_source(self, objective: Objective, argument: str) -> FactorSource:
        factors = getattr(objective.trace[self._observed_site]["fn"], argument)
        parents = objective.terms[self._observed_site].arguments[argument].sites
        of_same_shape = [
            name for name, site in self.sites.items() if name in parents and site.shape == factors.shape
        ]
        if not of_same_shape:
            return FactorSource(None, self.argument_site(argument))
        source = of_same_shape[-1]
        if objective.draws[source] is factors and self.sites[source].family == "gamma":
            return FactorSource(source, source)
        return FactorSource(source, self.argument_site(argument))

    def _find_structure(self, observed: Message) -> Structure:
        """The user plate is the likelihood's. A site in another plate is placed by its number of rows."""
        user_plates = {frame.name for frame in observed["cond_indep_stack"]}
        side_of_size = {self.data.n_users: "user", self.data.n_items: "item"}
        sides = {}
        for name, site in self.sites.items():
            if site.plates and site.shape and site.shape[0] in side_of_size:
                is_in_user_plate = not user_plates.isdisjoint(site.plates)
                sides[name] = "user" if is_in_user_plate else side_of_size[site.shape[0]]

        users, items = self.factor_sources
        return Structure(
            user_factors=users.posterior_site,
            item_factors=items.posterior_site,
            sides=sides | {users.posterior_site: "user", items.posterior_site: "item"},
            observed=observed["name"],
            likelihood=observed["fn"].kind,
            has_network=any(isinstance(shapes, dict) for shapes in self.weight_shapes.values()),
        )


def _shape_of(weights: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(weights), float)
