"""`Fit.update`: new rows, users and items, from where the fit stands."""

import zlib
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.fields import sites_scorer
from probrec.api.folding import folder_of
from probrec.api.newcomers import Newcomers
from probrec.api.reading_text import ReadingText
from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.models import PLSA, CoTrainHybrid
from probrec.sparse.similarity import with_data

_MOST_UPDATED = 0.25  # of all pairs. Past it the old factors no longer describe the data
_REMEMBERED_BATCHES = 1000


class Updating(Newcomers, ReadingText):
    def update(self, rows: Any, *, refit: bool | None = None, **reading: Any) -> Self:
        """A new `Fit` that also has these rows, and their new users and items. Old ids keep their meaning.

        Args:
            rows: `Interactions`, or whatever `read` takes, which is then read as the training rows were.
            refit: Fit all the rows anew, with the same settings. By default if the model has no quicker
                way, or once a quarter of its pairs have come by updates.
            reading: Options of `read` that differ from the training rows'.
        """
        self._check_can_update()
        new = self.read(rows, **reading)
        batches = self._with_batch(new)
        base, new = self._with_items_of(new), new.without_context()
        users, items = base.users.extended(new.users.ids), base.items.extended(new.items.ids)
        pairs, shape = new.matrix.tocoo(), (len(users), len(items))
        places = users.match(new.users.ids)[pairs.row], items.match(new.items.ids)[pairs.col]
        old, added = (
            base.observed.copy(),
            sp.csr_array((pairs.data, tuple(x.astype(np.int32) for x in places)), shape),
        )
        old.resize(shape)
        merged, added = self._merged(old, added)
        titles = _titles(base.titles, new, items)

        folder, updated = folder_of(base), self.training.updated_pairs + added.nnz
        is_quick = folder is not None and not isinstance(self.model, PLSA)
        if refit is False and not is_quick:
            raise InputError(f"This {self.training.model} has no update but a refit.")
        note = f"updated with {len(new):,} rows, {len(users) - len(self.users):,} new users"
        note += f" and {len(items) - len(self.items):,} new items"
        if refit or (refit is None and (not is_quick or updated > _MOST_UPDATED * merged.nnz)):
            data = Interactions.from_sparse(
                merged, users=users.ids, items=items.ids, feedback=self.training.feedback
            )
            result, updated = self._refitted(replace(data, titles=titles, reading=self.training.reading)), 0
            notes = [*result.training.notes, f"{note}, by a refit"]
        else:
            posterior = folder.absorb(old, merged, added)
            scorer = sites_scorer(self.model, posterior, self.structure)
            result = replace(
                base,
                users=users,
                items=items,
                observed=merged,
                scorer=scorer,
                posterior=posterior,
                titles=titles,
            )
            notes = [*(x for x in self.training.notes if not x.startswith("updated with")), note]
        return replace(
            result, training=replace(result.training, notes=notes, updated_pairs=updated, batches=batches)
        )

    def _check_can_update(self) -> None:
        if self.model is None:
            raise InputError("An update needs this model's own code again: pr.load(path, model=...).")
        settings = self.training.settings
        has_labels = (
            isinstance(self.model, CoTrainHybrid)
            or settings.get("genres")
            or settings.get("using", "ratings") != "ratings"
        )
        if self.context is not None or has_labels:
            raise InputError(
                "A model does not keep context, features or attributes. Fit it again to all the rows."
            )

    def _with_batch(self, new: Interactions) -> list[int]:
        """A nightly job that is run again must not count its rows twice. Only times can tell."""
        if new.times is None:
            return self.training.batches
        checksum = zlib.crc32(pd.util.hash_pandas_object(new.to_frame(), index=False).to_numpy().tobytes())
        if checksum in self.training.batches:
            raise InputError("This model has been updated with these very rows already.")
        return [*self.training.batches[-_REMEMBERED_BATCHES:], checksum]

    def _with_items_of(self, new: Interactions) -> Self:
        """A text model's new items start from their text."""
        if self.text is None or (self.items.match(new.items.ids) >= 0).all():
            return self
        return self.add_items(pd.Series("", new.items.ids) if new.titles is None else new.titles)

    def _merged(self, old: sp.csr_array, added: sp.csr_array) -> tuple[sp.csr_array, sp.csr_array]:
        """Also what is really added."""
        if self.training.feedback == "ratings":
            # Sums of matrices drop zeros, so they add up places, of which the later one stands.
            places = with_data(old, np.arange(1, old.nnz + 1)).maximum(
                with_data(added, np.arange(added.nnz) + old.nnz + 1)
            )
            merged = with_data(places, np.append(old.data, added.data)[places.data - 1])
            return merged, (merged - old).maximum(0) if self.structure else added  # there, values are counts
        merged = old + added
        limit = self.training.bulk
        if merged.data.max() <= limit:
            return merged, added
        merged = with_data(merged, np.minimum(merged.data, np.float32(limit))).maximum(old)
        return merged, merged - old

    def _refitted(self, data: Interactions) -> Self:
        from probrec.api.fitting import fit

        training, options = self.training, {}
        if getattr(self.model, "is_iterative", True):
            is_chosen = self.structure is not None
            options = {
                "chains": len(training.stopped_by),
                "dropout": training.dropout,
                "method": training.method if is_chosen else None,
            }
        if self.text is not None and self.text.vectors is not None:
            if self.text.encoder is None:
                raise InputError("A refit needs the encoder again. Fit the model to all the rows.")
            options["encoder"] = self.text.encoder
        return fit(self.model, data, seed=training.seed, bulk=training.bulk, **options)  # type: ignore[arg-type, return-value]


def _titles(old: pd.Series | None, new: Interactions, items: Any) -> pd.Series | None:
    """An item keeps the title that it has."""
    if old is None and new.titles is None:
        return None
    titles = pd.Series("", items.ids, str) if old is None else old.reindex(items.ids, fill_value="")
    if new.titles is not None:
        later = new.titles.set_axis(items.ids[items.match(new.items.ids)]).reindex(items.ids, fill_value="")
        titles = titles.mask(titles == "", later)
    return titles
