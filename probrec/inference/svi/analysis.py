"""What one abstract run tells of a model. Nothing here depends on a site's name."""

from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.distributions.base import ARGUMENTS, FactorLikelihood, Levels
from probrec.distributions.counts import CountLikelihood
from probrec.distributions.families import Factorization
from probrec.distributions.traces import (
    Message,
    ModelFunction,
    Params,
    Trace,
    Values,
    run_abstractly,
    values_of,
)
from probrec.errors import InputError
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import AutoConjugate, trace_at
from probrec.inference.svi.rows import RowAxis, find_row_axes
from probrec.inference.svi.terms import Term
from probrec.serving.links import MEAN_CURVE, SCORE_GRID
from probrec.serving.posterior import Structure
from probrec.sparse.counts import SparseCounts

_MAX_MEAN = 1e15
_PROBE_SPREAD = 10.0  # of the sites' unconstrained values, so that an argument that can be negative is


class Observed(NamedTuple):
    """A site that observes a factorization."""

    kind: type[FactorLikelihood]
    counts: SparseCounts
    width: int  # its number of factors
    own_sites: tuple[str | None, str | None]  # for each of `ARGUMENTS`, the site that is that very array


class ModelAnalysis:
    """A model with its data and its default guide, and what the engines must know of them.

    Args:
        model_data: In place of the one that `data` gives.
        own_guide: The user's, if it is a function, which may read side data that the model does not.
    """

    terms: dict[str, Term]
    conjugate_sites: list[str]
    has_sampled_terms: bool  # whether the ELBO is noisy
    weight_shapes: Params  # the model's own parameters, as abstract arrays
    factorizations: dict[str, Observed]  # by site
    period_sites: list[str]  # those of them that observe the counts of a period
    likelihood_arrays: list[str]  # the names that `likelihood_arrays` gives for the one behind the scores
    row_axes: dict[str, RowAxis]
    structure: Structure

    def __init__(
        self,
        model: ModelFunction,
        data: Interactions,
        model_data: ModelData | None = None,
        own_guide: ModelFunction | None = None,
    ) -> None:
        self.model = model
        self.rows = data
        self.data = data.for_model(data.counts) if model_data is None else model_data
        self.guide = AutoConjugate(model)
        self.guide.find_sites(self.data)
        if own_guide is not None:
            run_abstractly(lambda: handlers.seed(own_guide, 0)(self.data) and None)
        self.data = self.data.closed()
        self.sites = self.guide.sites
        self.point_sites = [name for name, site in self.sites.items() if site.is_point]
        run_abstractly(self._analyse)

    @property
    def main(self) -> Observed:
        """The factorization that gives the scores."""
        return self.factorizations[self.structure.observed]

    def argument_site(self, argument: str) -> str:
        """The name in a posterior of an argument of the likelihood that is no site itself."""
        return f"{self.structure.observed}.{argument}"

    def run(self, values: Values, data: ModelData, key: jax.Array) -> Trace:
        return trace_at(partial(self.model, data), values, key)

    @cached_property
    def is_signed(self) -> tuple[bool, ...]:
        """For each of `ARGUMENTS`, whether it may be negative. The probe checks the values too."""
        if issubclass(self.main.kind, CountLikelihood):
            return False, False
        own_sites = [self.sites[name] for name in self.main.own_sites if name is not None]
        is_plain = len(own_sites) == 2 and all(site.family != "transformed" for site in own_sites)
        if is_plain and not issubclass(self.main.kind, Factorization):
            return tuple(site.family == "normal" for site in own_sites)
        return self.probe()

    def probe(self) -> tuple[bool, ...]:
        """Run the model at values far and wide, and refuse what its likelihood cannot describe."""
        values = np.unique(self.rows.matrix.data) if issubclass(self.main.kind, Factorization) else np.ones(0)
        if not self.structure.is_observed_only:
            values = np.pad(values, (0, 1))
        rng = np.random.default_rng(0)
        shapes = {
            name: biject_to(site.support).inverse_shape(site.shape) for name, site in self.sites.items()
        }
        unconstrained = {
            name: _PROBE_SPREAD * rng.standard_normal(shapes[name], np.float32) for name in shapes
        }
        is_signed, is_allowed = jax.device_get(jax.jit(self._probe)(unconstrained, values, self.data))

        if not is_allowed.all():
            value = values[is_allowed.argmin()]
            advice = (
                "Pass observed_only=True." if value == 0 else "Choose another family, or change the values."
            )
            raise InputError(
                f"The likelihood's family cannot give the value {value:g}, which a pair has. {advice}"
            )
        for site, observed in self.factorizations.items():
            for argument, is_negative in zip(ARGUMENTS, is_signed[site], strict=True):
                if is_negative and issubclass(observed.kind, CountLikelihood):
                    raise negative_factors(observed.kind, argument)
        return tuple(map(bool, is_signed[self.structure.observed]))

    def _probe(
        self, unconstrained: Values, values: jax.Array, data: ModelData
    ) -> tuple[dict[str, list[jax.Array]], jax.Array]:
        sites = {name: biject_to(self.sites[name].support)(value) for name, value in unconstrained.items()}
        trace = self.run(sites, data, jax.random.key(0))
        if self.weight_shapes and not issubclass(self.main.kind, CountLikelihood):
            weights = {name: _jumbled(trace[name]) for name in self.weight_shapes}
            trace = self.run(sites | weights, data, jax.random.key(0))
        is_signed = {
            site: [(getattr(trace[site]["fn"], argument) < 0).any() for argument in ARGUMENTS]
            for site in self.factorizations
        }
        return is_signed, trace[self.structure.observed]["fn"].allows(values, self.main.counts.levels)

    def _analyse(self) -> None:
        model = partial(self.model, self.data)
        guide = partial(self.guide, self.data)
        objective = Objective(jax.random.key(0), {}, model, guide)
        trace = objective.trace
        self.terms = objective.terms
        self.conjugate_sites = objective.conjugate_sites()
        self.has_sampled_terms = not objective.sampled_sites.issubset(self.point_sites)
        self.weight_shapes = jax.tree.map(_shape_of, values_of(trace, "param"))

        found = [message for message in trace.values() if isinstance(message.get("fn"), FactorLikelihood)]
        self.factorizations = {message["name"]: _describe(message, objective.draws) for message in found}
        observed, n_periods = self._find_scoring_site(found)
        likelihood: FactorLikelihood = observed["fn"]
        self.likelihood_arrays = list(likelihood_arrays(likelihood, observed["value"].levels))

        sizes = {"user": self.data.n_users, "item": self.data.n_items}
        if likelihood.extra_weights is not None:
            sizes["link"] = len(likelihood.extra_weights)
        user_plates = {frame.name for frame in observed["cond_indep_stack"]}
        of_pairs = [observed["name"], *self.period_sites]
        self.row_axes = find_row_axes(self.sites, self.terms, of_pairs, user_plates, sizes)
        self.structure = self._find_structure(observed, n_periods)

    def _find_scoring_site(self, found: list[Message]) -> tuple[Message, int | None]:
        """That of the counts or else of their last period, with the number of periods.

        A model may factorize other matrices too, such as the items' words.
        """
        periods = [value for value in self.data.side.values() if isinstance(value, list)]
        self.period_sites = [
            message["name"] for message in found if any(message["value"] is x for one in periods for x in one)
        ]
        candidates: list[tuple[Message, int | None]] = [
            (message, None) for message in found if message["value"] is self.data.counts
        ]
        if not candidates:
            candidates = [
                (message, len(one)) for message in found for one in periods if message["value"] is one[-1]
            ]
        if not candidates and len(found) == 1 and not periods:
            candidates = [(found[0], None)]
        shape = self.data.n_users, self.data.n_items
        if len(candidates) != 1 or candidates[0][0]["value"].shape != shape:
            raise InputError(
                "A model needs one PoissonFactorization or other factorization of data.counts, or of "
                "the last of data.periods(n), to give its scores."
            )
        return candidates[0]

    def _find_structure(self, observed: Message, n_periods: int | None) -> Structure:
        name = observed["name"]
        likelihood: FactorLikelihood = observed["fn"]
        factor_sites = []
        for argument, site in zip(ARGUMENTS, self.factorizations[name].own_sites, strict=True):
            family = None if site is None else self.sites[site].family
            if family == "normal" and isinstance(likelihood, CountLikelihood):
                raise negative_factors(type(likelihood), argument)
            is_kept_as_it_is = site is not None and family in ("gamma", "log-normal", "normal")
            factor_sites.append(str(site) if is_kept_as_it_is else f"{name}.{argument}")
        users, items = factor_sites

        sides = {site: side for site, (side, axis) in self.row_axes.items() if axis == 0 and side != "link"}
        requests = list(self.data.side)
        layout = self.rows.side_data.layout_for(requests)
        return Structure(
            user_factors=users,
            item_factors=items,
            sides=sides | {users: "user", items: "item"},
            observed=name,
            likelihood=likelihood.kind,
            has_network=any(isinstance(shapes, dict) for shapes in self.weight_shapes.values()),
            is_observed_only=likelihood.is_observed_only,
            n_periods=n_periods,
            extra_rate=self._name_of_extra_rate(likelihood),
            reads=[list(request) for request in requests],
            columns=dict(layout.columns),
            span=layout.span,
        )

    def _name_of_extra_rate(self, likelihood: FactorLikelihood) -> str | None:
        extra = getattr(likelihood, "extra", None)
        if extra is None:
            return None
        for request, value in self.data.side.items():
            if request.kind == "sparse rate" and getattr(value, "users", None) is extra.users:
                return request.name
        raise InputError("An extra rate must come from the data that the model is called with.")


def likelihood_arrays(likelihood: FactorLikelihood, levels: Levels) -> Values:
    """All that a result needs of a likelihood beside its factors."""
    optional = {
        "extra_weights": likelihood.extra_weights,
        MEAN_CURVE: likelihood.pair_means(jnp.asarray(SCORE_GRID, float), levels),
    }
    arrays = {name: array for name, array in optional.items() if array is not None}
    if MEAN_CURVE in arrays:  # the grid goes past the scores that a family allows, and past its range
        arrays[MEAN_CURVE] = jnp.nan_to_num(arrays[MEAN_CURVE]).clip(-_MAX_MEAN, _MAX_MEAN)
    return likelihood.parameters | arrays


def negative_factors(likelihood: type[FactorLikelihood], argument: str) -> InputError:
    return InputError(
        f"The {argument} of {likelihood.__name__} can be negative, and so can its rates. Take their exp, or "
        "use Factorization or GaussianFactorization, which take signed factors."
    )


def _jumbled(param: Message) -> jax.Array:
    """Other values within its constraint. Its first ones, such as zeros, may hide that it can be negative."""
    transform = biject_to(param["kwargs"].get("constraint", constraints.real))

    def jumble(array: jax.Array) -> jax.Array:
        unconstrained = transform.inv(array)
        noise = np.random.default_rng(0).standard_normal(jnp.shape(unconstrained), np.float32)
        return transform(unconstrained + noise)

    return jax.tree.map(jumble, param["value"])


def _describe(message: Message, draws: Values) -> Observed:
    likelihood: FactorLikelihood = message["fn"]
    likelihood.check_counts(message["value"])
    users, items = (
        next((site for site, draw in draws.items() if draw is getattr(likelihood, argument)), None)
        for argument in ARGUMENTS
    )
    return Observed(type(likelihood), message["value"], likelihood.user_factors.shape[1], (users, items))


def _shape_of(weights: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(weights), float)
