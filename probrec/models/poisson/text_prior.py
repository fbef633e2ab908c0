"""What PFEP and CTMP share: item factors whose prior comes from the items' text.

Items that nobody has used stay out of the fit, which would take their zeros for evidence. They get their
factors afterwards from their text alone, as do the items that come later.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probrec.data.interactions import Interactions
from probrec.data.model_data import TextData
from probrec.distributions.traces import ModelFunction, Params
from probrec.errors import InputError
from probrec.inference.options import FitOptions
from probrec.models.base import Trained
from probrec.models.declared.base import DeclaredModel, Method
from probrec.models.declared.variants import Prior, WithPriors
from probrec.models.factors import Data
from probrec.serving.abilities import NewItems
from probrec.serving.posterior import Marginal, Posterior, Structure
from probrec.serving.results import FactorPosterior, Result, mean_scorer
from probrec.text.item_text import ItemText


class KnownItems(NamedTuple):
    """The items that a posterior has rows for."""

    text: ItemText
    totals: np.ndarray  # by item: the sum of its training counts

    def used_by_total(self) -> np.ndarray:
        """The items that have counts, from the rarest to the most popular."""
        used = np.flatnonzero(self.totals)
        return used[np.argsort(self.totals[used], kind="stable")]


@dataclass(frozen=True)
class TextModel(DeclaredModel):
    """A subclass says how it reads the text, in `encode`, and what the text implies, in `new_item_sites`."""

    has_point_estimates = True

    def encode(self, data: Interactions) -> ItemText:
        """What the model reads of the items' text."""
        raise NotImplementedError

    def new_item_sites(self, posterior: Posterior, known: KnownItems, new: ItemText) -> Posterior:
        """Chains × new items, for "item_factors" (a Gamma) and any other site that the text decides.

        In the other sites of the items, a new item is like the known one of median popularity.
        """
        raise NotImplementedError

    def prepare(self, data: Interactions) -> Interactions:
        """The data with its text encoded, which saves doing so at each call in your own SVI."""
        return replace(data, text=self.encode(data).on_device())

    def text_of(self, data: Data) -> TextData:
        if data.text is None and isinstance(data, Interactions):
            data = self.prepare(data)
        if data.text is None:
            raise InputError(f"{self.name} needs the items' text: start from model.prepare(data).")
        return data.text

    def with_priors(self, **priors: Prior) -> "TextVariant":
        """A variant with other priors for the sites that the text has no part in."""
        return TextVariant(self, priors)

    def add_items(self, result: Result, new: NewItems) -> tuple[Result, ItemText]:
        assert isinstance(result, FactorPosterior)
        known = KnownItems(new.old_text, new.old_totals)
        new_text = new.encoded()
        posterior = self._with_new_items(result.posterior, result.structure, known, new_text)
        return _with_posterior(result, posterior), new_text

    def with_unused_items(
        self, posterior: Posterior, structure: Structure, text: ItemText, totals: np.ndarray
    ) -> Posterior:
        """From the posterior of the items whose `totals` are above 0, that of all of them."""
        used = np.flatnonzero(totals)
        unused = np.flatnonzero(totals == 0)
        if not len(unused):
            return posterior
        known = KnownItems(text.rows(used), totals[used])
        posterior = self._with_new_items(posterior, structure, known, text.rows(unused))
        order = np.argsort(np.concatenate([used, unused]))
        return posterior | {site: posterior[site].take(order) for site in _item_sites(posterior, structure)}

    def _with_new_items(
        self, posterior: Posterior, structure: Structure, known: KnownItems, new: ItemText
    ) -> Posterior:
        """The posterior with rows for the new items at its end."""
        from_text = self.new_item_sites(posterior, known, new)
        n_new = from_text["item_factors"].shape[1]
        used = known.used_by_total()
        median_item = used[len(used) // 2]

        def new_rows(site: str) -> Marginal:
            if site in from_text:
                return from_text[site]
            return posterior[site].take(np.full(n_new, median_item))

        sites = _item_sites(posterior, structure)
        return posterior | {site: posterior[site].followed_by(new_rows(site)) for site in sites}

    def from_params(self, data: Interactions, guide: ModelFunction, params: Params) -> Trained:
        text = self.encode(data)
        trained = super().from_params(replace(data, text=text.on_device()), guide, params)
        return replace(trained, notes=list(text.notes), text=text)

    def _train(self, method: Method, data: Interactions, options: FitOptions) -> Trained:
        text = self.encode(data)
        used = replace(data.without_unused_items(), text=text.rows(data.used_items).on_device())
        trained = super()._train(method, used, options)

        result = trained.result
        assert isinstance(result, FactorPosterior)
        totals = data.matrix.sum(axis=0)
        posterior = self.resolve(used).with_unused_items(result.posterior, result.structure, text, totals)
        return replace(
            trained, result=_with_posterior(result, posterior), notes=[*trained.notes, *text.notes], text=text
        )


@dataclass(frozen=True)
class TextVariant(WithPriors, TextModel):
    """A text model with some of its priors replaced. It reads text and scores new items as its base does."""

    base: TextModel

    def encode(self, data: Interactions) -> ItemText:
        return self.base.encode(data)

    def new_item_sites(self, posterior: Posterior, known: KnownItems, new: ItemText) -> Posterior:
        return self.base.new_item_sites(posterior, known, new)


def _item_sites(posterior: Posterior, structure: Structure) -> list[str]:
    return [site for site in posterior if structure.sides.get(site) == "item"]


def _with_posterior(result: FactorPosterior, posterior: Posterior) -> FactorPosterior:
    return replace(result, scorer=mean_scorer(posterior, result.structure), posterior=posterior)
