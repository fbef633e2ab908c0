"""`Fit.update`: a merge of logs, and then a few steps from where the fit stands, or a refit."""

import copy
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.fields import popularity_of, sites_scorer
from probrec.api.folding import folder_of
from probrec.api.migrations import was_added_in_1
from probrec.api.newcomers import Newcomers
from probrec.api.reading_text import ReadingText
from probrec.data.context import is_derived
from probrec.data.feedback import capped, feedback_of_name, likings
from probrec.data.interactions import Interactions
from probrec.data.io.catalogue import SideTables, merged_titles
from probrec.data.io.reading import Batch
from probrec.data.labels import merged_tables
from probrec.data.log import Log
from probrec.data.notes import tally
from probrec.errors import InputError
from probrec.memory import refusing_out_of_memory
from probrec.models import PLSA, ContextSplit, Model
from probrec.sparse.csr import as_ones

NOTHING_NEW = "nothing new"
_UPDATED = "updated with"
_MOST_UPDATED = 0.25  # of all pairs. Past it the old factors no longer describe the data


class Updating(Newcomers, ReadingText):
    @refusing_out_of_memory("The update")
    def update(self, rows: Any, *, refit: bool | None = None, **reading: Any) -> Self:
        """A new `Fit` that also has these rows, and their new users and items. Old ids keep their meaning.

        Rows that the fit holds already are skipped, returns cancel earlier purchases, and of ratings the
        latest stands. `training.notes[-1]` says what was done.

        Args:
            rows: `Interactions`, or whatever `read` takes, which is then read as the training rows were.
            refit: Fit all the rows anew, as the first fit did. By default if the model has no quicker
                way, or once a quarter of its pairs have come by updates.
            reading: Options of `read` that differ from the training rows', and tables of items and users.
        """
        if self.model is None:
            raise InputError("An update needs this model's own code again: pr.load(path, model=...).")
        given = {name: x for name, x in reading.items() if x is not None}
        batch, tables = self._read_update(rows, given)
        if was_added_in_1(batch, self.training.batches):
            return self._noted(self, f"{NOTHING_NEW}, as the model was updated with these very rows")
        log, spelling = self.log.merged(batch.log, batch.reading.time_format, batch.reading.time_spelling)
        data = self._interactions(log, batch, spelling).with_side_tables(
            SideTables(tables.items, tables.titles)
        )
        labels = self._merged_labels(tables)
        added = len(log) - len(self.log)
        remarks = [*tally({"rows skipped, as the model holds them": len(batch.log) - added}), *batch.notes]
        remarks += log.describe_returns(len(self.log)) if data.reading.feedback == "counts" else []
        remarks += [*tables.notes, *self._caveats(batch)]
        if not (added or refit or self._has_other_side(data, labels)):
            return self._noted(self, ", ".join([NOTHING_NEW, *remarks]))

        note = f"{_UPDATED} {added:,} rows, {data.n_users - len(self.users):,} new users"
        note += f" and {data.n_items - len(self.items):,} new items"
        result = None if refit else self._stepped(data, labels, is_forced=refit is False)
        if result is None:
            data = data.with_side_tables(
                SideTables(features=labels.get("item"), attributes=labels.get("user"))
            )
            result, note = self._refitted(data), f"{note}, by a refit"
            training = replace(result.training, batches=self.training.batches)
            result = replace(result, training=training, versions=self.versions)
        return self._noted(result, ", ".join([note, *remarks, *data.describe_cap(result.training.bulk)]))

    def _read_update(self, rows: Any, options: dict[str, Any]) -> tuple[Batch, SideTables]:
        reading, is_rated = self.training.reading, self.training.feedback == "ratings"
        if options.get("feedback") not in (None, reading.feedback):
            raise InputError(f"This model's values are {reading.feedback}, and an update cannot change that.")
        if self.context is not None:
            by_position = any(isinstance(column, int) for column in reading.context or ())
            recalled = reading.context if by_position else self.context_columns
            options = options if isinstance(rows, Interactions) else {"context": recalled} | options
        needs_values = is_rated or (reading.has_values and not reading.is_binary)
        batch, tables = self._read_later(rows, options, needs_values)
        if is_rated and isinstance(rows, Interactions) and not rows.has_values:
            raise InputError("This model's values are ratings, and these rows have none.")
        names = feedback_of_name(reading.value), feedback_of_name(batch.reading.value)
        if names[1] == "ratings" != names[0] and not (is_rated or reading.is_binary):
            raise InputError(
                f"This model's values are counts, and the column {batch.reading.value!r} has ratings."
            )
        derived = [name for name in self.context_columns if is_derived(name)]
        if derived and len(batch.log) and batch.log.context is None and batch.log.times is not None:
            batch = replace(batch, log=batch.log.with_parts_of_time(derived))
        return batch, tables

    def _interactions(self, log: Log, batch: Batch, spelling: str | None) -> Interactions:
        """All the rows. An item keeps the title that it has."""
        old, new = self.training.reading, batch.reading
        reading = replace(
            old,
            time=new.time if old.time is None else old.time,
            time_format=old.time_format or new.time_format,
            time_spelling=spelling,
            like_threshold=old.like_threshold if new.like_threshold is None else new.like_threshold,
        )
        data = Interactions.from_log(log, reading, (self.users, self.items))
        return replace(data, titles=merged_titles(data.items, self.titles, batch.titles))

    def _merged_labels(self, tables: SideTables) -> dict[str, pd.DataFrame]:
        new = {"item": tables.features, "user": tables.attributes}
        merged = {side: merged_tables(self.side_tables.get(side), cells) for side, cells in new.items()}
        return {side: cells for side, cells in merged.items() if cells is not None}

    def _caveats(self, batch: Batch) -> list[str]:
        notes = []
        if batch.log.context is not None and self.context is None:
            notes.append("the context is unused, as the model has none")
        lacks_times = self.log.times is None or self.log.times.hasnans
        if lacks_times and len(batch.log) and batch.log.times is not None:
            notes.append("some of the model's rows have no times, so they are not known if they come again")
        return notes

    def _has_other_side(self, data: Interactions, tables: dict[str, pd.DataFrame]) -> bool:
        """Whether anything but the rows has changed."""
        titles = [None if x is None else x.tolist() for x in (self.titles, data.titles)]
        return (
            data.n_items != len(self.items)
            or titles[0] != titles[1]
            or data.like_threshold != self.training.like_threshold
            or tables.keys() != self.side_tables.keys()
            or not all(
                x.sort_index().equals(self.side_tables[side].sort_index()) for side, x in tables.items()
            )
        )

    def _stepped(self, data: Interactions, labels: dict[str, pd.DataFrame], is_forced: bool) -> Self | None:
        """By the model's quick update. None if a refit is due."""
        if folder_of(self) is None or isinstance(self.model, PLSA) or self.context is not None:
            if is_forced:
                raise InputError(f"This {self.training.model} has no update but a refit.")
            return None
        limit, observed = math.inf, data.matrix.copy()
        if data.feedback == "counts":
            limit = 1.0 if data.reading.is_binary else self.training.options.get("bulk") or data.bulk_limit
            observed.data = capped(observed.data, limit)
        learns_likings = data.feedback == "ratings" and not self.model.predicts_ratings
        old, merged = self.evidence.copy(), likings(observed, data.like_threshold if learns_likings else None)
        old.resize(merged.shape)
        changed = abs(merged - old) + abs(as_ones(merged) - as_ones(old))  # a new rating may be 0
        updated_pairs = self.training.updated_pairs + changed.nnz
        if not is_forced and updated_pairs > _MOST_UPDATED * merged.nnz:
            return None

        base = self._with_items_of(data)
        posterior = folder_of(base).absorb(old, merged, sp.csr_array(changed))
        training = replace(
            self.training,
            reading=data.reading,
            bulk=limit,
            like_threshold=data.like_threshold,
            learns_likings=learns_likings,
            updated_pairs=updated_pairs,
        )
        return replace(
            base,
            users=data.users,
            items=data.items,
            observed=observed,
            scorer=sites_scorer(self.model, posterior, self.structure),
            posterior=posterior,
            training=training,
            titles=data.titles,
            stored_log=data.log,
            side_tables=labels,
            popularity=popularity_of(likings(observed, data.like_threshold)),
        )

    def _with_items_of(self, data: Interactions) -> Self:
        """A text model's new items start from their text."""
        if self.text is None or data.n_items == len(self.items):
            return self
        titles = pd.Series("", data.items.ids) if data.titles is None else data.titles
        return self.add_items(titles.iloc[len(self.items) :])

    def _refitted(self, data: Interactions) -> Self:
        from probrec.api.fitting import fit

        training, model = self.training, self.model
        options = training.options | {name: self._code_again(name) for name in ("guide", "optimizer")}
        options |= {name: x for name, x in self.unsaved.items() if name in ("devices", "stream")}
        if self.text is not None and self.text.vectors is not None:
            options["encoder"] = self.text.encoder
            if self.text.encoder is None and len(self.text.vectors) < data.n_items:
                raise InputError("A refit needs the new items' vectors. Give them to add_items first.")
            if self.text.encoder is None:
                options["encoder"] = np.asarray(self.text.vectors)
        if isinstance(model, Model):
            model = model.with_settings(**dict.fromkeys(training.left_to_data))
        return fit(ContextSplit(model, *training.split), data, **options)  # type: ignore[return-value]

    def _code_again(self, option: str) -> Any:
        """A file holds only the name of a guide or an optimiser, which is enough for NumPyro's own guides."""
        name, code = self.training.options.get(option), self.unsaved.get(option)
        if name is None:
            return code
        from numpyro.infer import autoguide

        if isinstance(code, autoguide.AutoGuide):  # it keeps the sizes of the data that it saw first
            code = copy.copy(code)
            code.prototype_trace = None
        if code is not None:
            return code
        if option == "guide" and name in autoguide.__all__:
            return getattr(autoguide, name)
        raise InputError(f"A refit needs the {option} again, in Python: pr.load(path, {option}=...).")

    @staticmethod
    def _noted(fit: Any, note: str) -> Any:
        """The note of the last update, which also gives the cap, replaces those of earlier ones."""
        is_stale = (_UPDATED, NOTHING_NEW) if note.startswith(_UPDATED) else (NOTHING_NEW,)
        notes = [old for old in fit.training.notes if not old.startswith(is_stale)]
        notes = [old for old in notes if not ("counts capped" in old and "counts capped" in note)]
        return replace(fit, training=replace(fit.training, notes=[*notes, note]))
