"""The start of a model with no engine of its own: its arguments begin as a plain factorization's factors.

From noise it would settle in a poor optimum. An argument that is a site takes the factors as they are. The
sites and weights behind any other argument are fitted to them.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probrec.data.interactions import Interactions
from probrec.distributions.base import ARGUMENTS
from probrec.distributions.counts import CountLikelihood
from probrec.distributions.gaussian import GaussianFactorization
from probrec.distributions.traces import Params
from probrec.inference import first_factors
from probrec.inference.first_factors import FirstFactors
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.dependence import Use
from probrec.inference.svi.guide import Site
from probrec.inference.svi.guide_params import loosely_at
from probrec.inference.svi.imitation import Imitated, Imitation, Target, unconstrained_shape
from probrec.inference.svi.joint_matrix import Argument, JointMatrix
from probrec.serving.posterior import Dirichlet, Gamma, Marginal, Normal, Posterior
from probrec.sparse.csr import as_ones, with_data

_IMITATION_STEPS = 40
_NOISE = 0.01
_SCALE_OF_LOGS = 0.1
_LOGIT_SLOPE = 4.0  # near ½, a chance moves its logit by this much
_MAX_UNEXPLAINED = 0.7  # of the factors' variance, in a good start


@dataclass(frozen=True)
class Start:
    sites: Posterior  # of one chain
    weights: Params
    seed: int
    held: frozenset[str] = frozenset()  # the sites and weights that stay put while the others settle
    scaled: dict[str, int] = field(default_factory=dict)  # for `rescaled`: 1 or −1, by site
    notes: tuple[str, ...] = ()

    def rescaled(self, user_scale: np.float64) -> "Start":
        """With the users' positive factors scaled up, and the items' scaled down as much."""
        sites = dict(self.sites)
        for name, power in self.scaled.items():
            q = sites[name]
            if isinstance(q, Gamma):
                sites[name] = Gamma(q.concentration, q.rate / user_scale**power)
            elif isinstance(q, Normal):  # the log of a factor
                sites[name] = Normal(q.mean + power * np.log(user_scale), q.scale)
        return replace(self, sites=sites)


class FactorStart:
    def __init__(self, analysis: ModelAnalysis) -> None:
        self._analysis = analysis
        self._joint = JointMatrix(analysis)
        self._is_positive = not all(analysis.is_signed)
        self._imitation = Imitation(analysis, self._is_positive)
        own_sites = {argument: self._own_site(argument) for argument in self._joint.places}
        self._is_direct = all(own_sites.values()) and self._joint.side_width in (None, analysis.main.width)
        if not self._is_direct and issubclass(analysis.main.kind, CountLikelihood):
            analysis.probe()

    def __call__(self, rng: np.random.Generator) -> Start:
        n_free = int(self._free_columns[self._analysis.structure.observed].sum())
        if not n_free:  # a regression on given factors has no poor optimum to fear
            return Start({}, {}, int(rng.integers(2**32)))
        first = self._first_factors(min(self._joint.side_width or n_free, n_free), rng)
        factors = {argument: self._factors_for(argument, first) for argument in self._joint.places}
        sites, scaled = self._sites_of_factors(factors)
        start = Start(sites, {}, first.seed, scaled=scaled if self._is_positive else {})
        return start if self._is_direct else self._imitated(start, factors, rng)

    # The factors

    def _first_factors(self, n_factors: int, rng: np.random.Generator) -> FirstFactors:
        analysis = self._analysis
        is_of_ratings = analysis.structure.is_observed_only
        if self._is_positive:
            if not (is_of_ratings or self._joint.has_other_matrices):
                return first_factors.positive_factors(analysis.rows, n_factors, rng)
            counts = self._joint.counts()
            matrix = abs(self._joint.around(as_ones(counts) if is_of_ratings else counts))
            first = first_factors.positive_factors(
                Interactions.from_sparse(matrix, feedback="counts"), n_factors, rng
            )
            return first_factors.level_factors(first, np.abs(counts.data).mean()) if is_of_ratings else first

        counts = self._joint.counts()
        is_gaussian = issubclass(analysis.main.kind, GaussianFactorization)
        if is_of_ratings:
            residuals = first_factors.without_biases(counts)
            first = first_factors.signed_factors(self._joint.around(residuals), n_factors, rng)
            return first_factors.sized_for(first, residuals)
        uses = with_data(counts, np.full(counts.nnz, 1.0 if is_gaussian else _LOGIT_SLOPE, np.float32))
        return first_factors.signed_factors(self._joint.around(uses), n_factors, rng)

    def _factors_for(self, argument: Argument, first: FirstFactors) -> Marginal:
        """1 × the argument's rows × its free columns. The factors repeat if those are more."""
        place = self._joint.places[argument]
        factors = first.left if place.is_left else first.right
        n_factors = factors.shape[2]
        columns = np.arange(self._free_columns[argument.site].sum()) % n_factors
        arrays = [array[:, place.rows][..., columns] for array in factors.parameters.values()]
        if isinstance(factors, Gamma):
            repeats = len(columns) / n_factors if place.is_left else 1
            return Gamma(arrays[0], arrays[1] * np.float32(repeats / place.share))
        return Normal(*arrays)

    def _own_site(self, argument: Argument) -> str | None:
        site = self._analysis.factorizations[argument.site].own_sites[ARGUMENTS.index(argument.name)]
        return None if site is None or self._analysis.sites[site].family == "transformed" else site

    def _sites_of_factors(self, factors: dict[Argument, Marginal]) -> tuple[Posterior, dict[str, int]]:
        """A first guess for each site behind an argument that has a row of factors for each of its rows."""
        sites: Posterior = {}
        scaled = {}
        for argument, q in factors.items():
            for name, use in self._analysis.terms[argument.site].arguments[argument.name].uses.items():
                site = self._analysis.sites[name]
                guess = _first_guess(site, use, q)
                if guess is None:
                    continue
                sites[name] = guess
                if not (site.family == "normal" and _is_plain(use)):  # scaling would have to keep its sign
                    scaled[name] = 1 if self._joint.places[argument].is_left else -1
        return sites, scaled

    # Imitation

    @cached_property
    def _probe(self) -> tuple[Imitated, Imitated]:
        """Before and after one step towards noise."""
        rng = np.random.default_rng(0)
        targets = {}
        for argument, place in self._joint.places.items():
            width = self._analysis.factorizations[argument.site].width
            noise = rng.standard_normal((place.rows.stop - place.rows.start, width), np.float32)
            targets[argument] = Target(10 * noise, np.ones(width, bool))
        start = self._neutral(rng)
        return self._imitation.run(start, targets, 0, seed=0), self._imitation.run(start, targets, 1, seed=0)

    def _is_free(self, argument: Argument) -> np.ndarray:
        """By column: whether the sites and weights can set its rows apart."""
        before, after = self._probe
        change = np.asarray(after.arguments[argument] - before.arguments[argument])
        return np.ptp(change, axis=0) > 1e-4

    @cached_property
    def _free_columns(self) -> dict[str, np.ndarray]:
        """By factorization. The others hold such things as a bias, against a column of ones."""
        sites = {argument.site for argument in self._joint.places}
        if self._is_direct:
            return {site: np.ones(self._analysis.factorizations[site].width, bool) for site in sites}
        return {
            site: np.logical_and(*(self._is_free(Argument(site, x)) for x in ARGUMENTS)) for site in sites
        }

    def _neutral(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Unconstrained values for all the sites behind the arguments."""
        terms = self._analysis.terms
        behind = {
            name for site, argument in self._joint.places for name in terms[site].arguments[argument].uses
        }
        return {
            name: _NOISE * rng.standard_normal(unconstrained_shape(site), np.float32)
            for name, site in self._analysis.sites.items()
            if name in behind
        }

    def _target(self, argument: Argument, factors: Marginal) -> Target:
        is_free = self._free_columns[argument.site]
        values = np.zeros((factors.shape[1], len(is_free)), np.float32)
        values[:, is_free] = self._imitation.compared(factors.mean[0])
        is_bias = self._is_free(argument) & ~is_free
        if not (self._is_positive and is_bias.any()):
            return Target(values, is_free)

        # A positive bias starts with an even share of its row's counts.
        other = Argument(argument.site, ARGUMENTS[1 - ARGUMENTS.index(argument.name)])
        exposures = np.exp(self._probe[0].arguments[other]).sum(0)
        counts = self._analysis.factorizations[argument.site].counts
        totals = np.abs(counts.user_totals if argument.name == "user_factors" else counts.item_totals)
        biases = np.outer(totals + totals.mean() * _NOISE, 1 / (exposures * len(is_free)))
        values[:, is_bias] = self._imitation.compared(biases[:, is_bias])
        return Target(values, is_free | is_bias)

    def _imitated(self, guess: Start, factors: dict[Argument, Marginal], rng: np.random.Generator) -> Start:
        unconstrained = self._neutral(rng)
        for name, q in guess.sites.items():
            unconstrained[name] = q.mean[0] if isinstance(q, Normal) else np.log(q.mean[0])
        unconstrained = {name: np.asarray(x, np.float32) for name, x in unconstrained.items()}
        targets = {argument: self._target(argument, q) for argument, q in factors.items()}
        found = self._imitation.run(unconstrained, targets, _IMITATION_STEPS, guess.seed)

        sites = {
            name: self._at(name, np.asarray(x), guess.sites.get(name)) for name, x in found.sites.items()
        }
        moved = {name for name, x in found.unconstrained.items() if (x != unconstrained[name]).any()}
        # Signed factors would take up the mean and the biases, if those did not come first.
        held = frozenset(() if self._is_positive else {*guess.sites, *moved})
        notes = self._notes(found, targets)
        return replace(guess, sites=sites, weights=found.weights, held=held, notes=notes)

    def _at(self, name: str, mean: np.ndarray, guess: Marginal | None) -> Marginal:
        """A site that had a first guess keeps its spread."""
        if isinstance(guess, Gamma):
            return Gamma(guess.concentration, guess.concentration / np.maximum(mean, 1e-15))
        if isinstance(guess, Dirichlet):
            return Dirichlet(np.maximum(mean, 1e-15) * guess.concentration.sum(-1, keepdims=True))
        if isinstance(guess, Normal):
            return Normal(mean[None], guess.scale)
        return loosely_at(self._analysis.sites[name], mean)

    def _notes(self, found: Imitated, targets: dict[Argument, Target]) -> tuple[str, ...]:
        site = self._analysis.structure.observed
        notes = []
        for name in ARGUMENTS:
            argument = Argument(site, name)
            wanted = targets[argument].values[:, self._free_columns[site]]
            errors = np.asarray(found.arguments[argument])[:, self._free_columns[site]] - wanted
            if not errors.var(0).sum() <= _MAX_UNEXPLAINED * wanted.var(0).sum():
                notes.append(f"the {name} could not be started well, so the fit may be poor: try init=")
        return tuple(notes)


def _first_guess(site: Site, use: Use, factors: Marginal) -> Marginal | None:
    """The factors as a value of this site, if it is of their shape. A Normal site may be their log."""
    arrays = factors.parameters.values()
    has_rows_last = use.axes[0].site_axis == len(site.shape) - 1
    if has_rows_last and site.shape == factors.shape[:0:-1]:
        guess = type(factors)(*(array.mT for array in arrays))
    elif not has_rows_last and site.shape[-2:] == factors.shape[1:]:
        guess = type(factors)(*(np.broadcast_to(array, (1, *site.shape)) for array in arrays))
    else:
        return None

    if not isinstance(guess, Gamma):
        return guess if site.family == "normal" else None
    if site.family == "dirichlet":
        return Dirichlet(guess.concentration)
    if site.family == "normal" and _is_plain(use):
        return loosely_at(site, guess.mean[0])
    if site.family == "normal":
        return Normal(np.log(guess.mean), np.full(guess.shape, _SCALE_OF_LOGS, np.float32))
    return guess if site.is_positive else None


def _is_plain(use: Use) -> bool:
    return use.is_linear and not use.is_exp
