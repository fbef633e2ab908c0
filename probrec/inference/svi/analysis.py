"""What one abstract run tells of a model. Nothing here depends on a site's name."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import ARGUMENTS, FactorLikelihood
from probrec.errors import InputError
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import AutoConjugate
from probrec.serving.posterior import Structure


class ModelAnalysis:
    likelihood: str
    factors: int
    conjugate: list[str]
    weights: dict[str, Any]  # the shapes of the model's own parameters
    draws_terms: bool  # whether any term of the ELBO is sampled
    source_sites: list[str | None]  # for each argument of the likelihood, the site of its shape behind it

    def __init__(self, model: Any, data: Interactions) -> None:
        self.model, self.data, self.guide = model, data.for_model(data.counts), AutoConjugate(model)
        self.guide.find_sites(self.data)
        jax.eval_shape(self._look)

    def _look(self) -> None:
        objective = Objective(
            jax.random.key(0), {}, partial(self.model, self.data), partial(self.guide, self.data)
        )
        likelihoods = [
            name for name, m in objective.trace.items() if isinstance(m.get("fn"), FactorLikelihood)
        ]
        if len(likelihoods) > 1:
            likelihoods = [name for name in likelihoods if objective.trace[name]["value"] is self.data.counts]
        if len(likelihoods) != 1:
            raise InputError(
                "A model needs one PoissonFactorization or other factorization of data.counts, "
                f"and this has {len(likelihoods)}."
            )
        self.likelihood, sites = likelihoods[0], self.guide.sites
        message, arguments = objective.trace[self.likelihood], objective.terms[self.likelihood].arguments
        message["fn"].check_counts(message["value"])
        self.factors = message["fn"].user_factors.shape[1]
        self.conjugate = objective.conjugate_sites()
        weights = {name: m["value"] for name, m in objective.trace.items() if m["type"] == "param"}
        self.weights = jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), float), weights)
        points = {name for name, site in sites.items() if site.is_point}
        self.draws_terms = any(term.drawn - points for term in objective.terms.values())
        self.kind, self.parameters = message["fn"].kind, list(message["fn"].parameters)
        self._user_plates = {frame.name for frame in message["cond_indep_stack"]}

        self.source_sites, self._factor_sites = [], []
        for name in ARGUMENTS:
            array = getattr(message["fn"], name)
            alike = [
                site for site in sites if site in arguments[name].sites and sites[site].shape == array.shape
            ]
            self.source_sites.append(alike[-1] if alike else None)
            is_site = alike and objective.draws[alike[-1]] is array and sites[alike[-1]].family == "gamma"
            self._factor_sites.append(alike[-1] if is_site else f"{self.likelihood}.{name}")

    @property
    def structure(self) -> Structure:
        side_of_size = {self.data.n_users: "user", self.data.n_items: "item"}
        sides = {
            name: "user" if self._user_plates & {*site.plates} else side_of_size[site.shape[0]]
            for name, site in self.guide.sites.items()
            if site.shape and site.shape[0] in side_of_size and site.plates
        }
        users, items = self._factor_sites
        sides |= {users: "user", items: "item"}
        has_network = any(isinstance(weights, dict) for weights in self.weights.values())
        return Structure(users, items, sides, self.likelihood, self.kind, has_network)
