"""The methods of `Fit` that only text models have."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.fields import FitFields, sites_scorer
from probrec.data.columns import Column, Columns, Maybe, Recalled
from probrec.data.io.catalogue import item_table, key_of, read_titles
from probrec.data.notes import tally
from probrec.errors import InputError, check_count
from probrec.memory import refusing_out_of_memory
from probrec.models.poisson.new_items import with_convolved_items, with_new_items
from probrec.models.poisson.pfep import WEIGHTS_SITE


class ReadingText(FitFields):
    @refusing_out_of_memory("Adding the items")
    def add_items(
        self,
        table: Any,
        *,
        text: Columns = None,
        item: Column | None = None,
        encoder: Any = None,
        encoding: str | None = None,
    ) -> Self:
        """A new `Fit` that also scores these items, from their text. Those that it has stay as they are.

        Args:
            table: A file, a frame, or a mapping from id to text, as for `Interactions.with_items`.
            encoder: If the fit's was a matrix, a row for each item of the table.
        """
        if self.text is None:
            raise InputError(f"{self.training.model} reads no text, so it cannot score new items. pfep can.")
        if self.model is None:
            raise InputError("New items need this model's own code again: pr.load(path, model=...).")
        if self.context is not None:
            raise InputError(
                "A model with context cannot take new items. Fit it again with the larger table."
            )
        reading = self.training.reading
        key, columns = key_of(item, reading.item_key, reading.item), reading.item_text or reading.text
        if text is None and columns and all(isinstance(name, str) for name in columns):
            text = [Recalled(columns[0]), *map(Maybe, columns[1:])]  # type: ignore[list-item]
        titles, notes = read_titles(item_table(table, key, text, encoding=encoding))
        is_new, items = self.items.match(titles.index) < 0, self.items.extended(titles.index)
        if not is_new.any():
            return self
        if self.structure is None:
            new, posterior = (
                self.text,
                with_convolved_items(self.model, self.posterior, self.text, titles[is_new]),
            )
        else:
            if len(np.shape(encoder)) == 2:
                new = self.text.of(titles, encoder).rows(np.flatnonzero(is_new))
            else:
                new = self.text.of(titles[is_new], encoder)
            posterior = with_new_items(
                self.model, self.posterior, self.structure, self.text, self.item_totals, new
            )
        counts: dict[str, Any] = {
            "items added": is_new.sum(),
            "already known and left as they were": (~is_new).sum(),
        }
        notes = [*self.training.notes, ", ".join([*tally(counts), *notes, *new.notes])]
        old_titles = [""] * len(self.items) if self.titles is None else self.titles.tolist()
        observed = self.observed.data, self.observed.indices, self.observed.indptr
        return replace(
            self,
            items=items,
            observed=sp.csr_array(observed, (len(self.users), len(items))),
            scorer=sites_scorer(self.model, posterior, self.structure),
            posterior=posterior,
            training=replace(self.training, notes=notes),
            titles=pd.Series([*old_titles, *titles[is_new]], items.ids),
            text=self.text.followed_by(new),
            popularity=None if self.popularity is None else np.pad(self.popularity, (0, is_new.sum())),
        )

    def top_words(self, n: int = 10) -> pd.DataFrame:
        """Each factor's words, as a frame of chain, factor, word, rank and score.

        The score is a word's chance in CTMP's topic, or its weight in PFEP's layer.
        """
        check_count("n", n)
        if self.text is None or self.text.lexicon is None or self.structure is None:
            raise InputError("This model has no words of its own. ctmp and pfep have.")
        words, layer = self.text.lexicon.words, self.posterior.get(f"{WEIGHTS_SITE}.words")
        scores = layer.mean.swapaxes(1, 2) if layer else self.posterior["topics"].mean
        whole = np.flatnonzero(~words.str.endswith("-"))  # no stems
        best = whole[np.argsort(-scores[..., whole], kind="stable")[..., :n]]
        chain, factor, place = np.indices(best.shape).reshape(3, -1)
        columns = {"chain": chain, "factor": factor, "word": words[best.ravel()], "rank": place + 1}
        return pd.DataFrame(columns | {"score": scores[chain, factor, best.ravel()]})
