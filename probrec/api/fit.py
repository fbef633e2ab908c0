"""`Fit`: a fitted model, spoken to in raw ids. Each method hands its work to a module of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api import explanations, factors, later_rows, lists, new_items, predictions, updates
from probrec.api.code import Code
from probrec.api.explanations import Explanation
from probrec.api.lists import LIST_OPTIONS, ListOptions, Recommendation
from probrec.api.model_file import write_fitted
from probrec.api.new_users import History, Newcomers
from probrec.api.signatures import takes_options
from probrec.data.columns import Column, Columns
from probrec.data.interactions import Interactions
from probrec.data.log import Log
from probrec.data.vocabulary import Id, Ids, Vocabulary
from probrec.errors import InputError
from probrec.files import FilePath, locked
from probrec.models.base import Model
from probrec.serving.abilities import INTERVALS, QUICK_UPDATES, abilities_of
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import FactorPosterior, Result
from probrec.serving.scorers import Scorer
from probrec.serving.situations import Context
from probrec.serving.storage import stated_checksum
from probrec.serving.training import Training
from probrec.text.encoders import Encoder

if TYPE_CHECKING:
    import xarray as xr

    from probrec.diagnostics.calibration import Calibration
    from probrec.diagnostics.diagnosis import Diagnosis
    from probrec.distributions.traces import ModelFunction, Params
    from probrec.models.declared.variants import ModelLike


class FileVersion(NamedTuple):
    checksum: int | None
    rows: int  # in its log


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It never changes: `update` and `add_items` return another."""

    fitted: Fitted
    code: Code
    # The file that it was loaded from, as that was then. Its updates share this.
    versions: dict[Path, FileVersion] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Fit({self.training}; {len(self.users):,} users, {len(self.items):,} items)"

    def __getstate__(self) -> dict[str, object]:
        """For pickle: without what has been compiled."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def from_svi(cls, model: ModelLike, guide: ModelFunction, params: Params, data: Interactions) -> Fit:
        """A fit from a `numpyro.infer.SVI` loop of your own. `params` are those of its result."""
        from probrec.models.registry import subclass_name  # the models import JAX
        from probrec.models.training import from_svi

        resolved, fitted = from_svi(model, guide, params, data)
        return cls(fitted.with_training(subclass=subclass_name(resolved)), Code(resolved, {"guide": guide}))

    # What it holds

    @property
    def users(self) -> Vocabulary:
        return self.fitted.users

    @property
    def items(self) -> Vocabulary:
        return self.fitted.items

    @property
    def titles(self) -> pd.Series | None:
        return self.fitted.titles

    @property
    def observed(self) -> sp.csr_array:
        """The training values, users × items."""
        return self.fitted.observed

    @property
    def log(self) -> Log:
        """Every row that was read, with its time, and before returns were netted."""
        return self.fitted.log

    @property
    def training(self) -> Training:
        return self.fitted.training

    @property
    def model(self) -> Model | None:
        """With its settings resolved. None if that takes code which was not given to `load`."""
        return self.code.find_model(self.training)

    @property
    def result(self) -> Result:
        return self.fitted.result

    @property
    def scorer(self) -> Scorer:
        return self.result.scorer

    @property
    def posterior(self) -> Posterior:
        return self.result.posterior

    @property
    def structure(self) -> Structure | None:
        """For a declared factorization, what its sites are for."""
        return self.result.structure if isinstance(self.result, FactorPosterior) else None

    @property
    def objective(self) -> list[np.ndarray]:
        """For each chain, the engine's objective after each step: an ELBO, or a log joint density."""
        return [np.array(trace) for trace in self.training.objective]

    @property
    def elbo(self) -> list[np.ndarray]:
        """`objective`, by its name in a variational fit."""
        return self.objective

    @property
    def abilities(self) -> tuple[str, ...]:
        """Those of "new users", "quick updates", "explanations", "new items" and "intervals" that it has."""
        may_gain = self.result.takes_local_steps and not QUICK_UPDATES.held_by(self.result)
        needs_model = self.fitted.text is not None or may_gain
        model = self.model if needs_model else None
        return abilities_of(type(self.result), type(model))

    @property
    def has_intervals(self) -> bool:
        return INTERVALS.held_by(self.result)

    # Lists and predictions

    @takes_options(ListOptions, LIST_OPTIONS)
    def recommend(self, users: Ids | None = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """The best `n` items for each user, or all that are left, as a frame of user, item, rank and score.

        Args:
            users: One id or many. By default, everyone.
        """
        return lists.lists(self._newcomers, users, n, options)

    @takes_options(ListOptions, {})
    def recommend_in_chunks(
        self, users: Ids | None = None, n: int = 10, **options: Any
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, a chunk of users at a time."""
        return lists.lists_in_chunks(self._newcomers, users, n, ListOptions(**options))

    def recommend_one(
        self, user: Id | None = None, n: int = 10, *, history: History | None = None
    ) -> Recommendation:
        """One list as two arrays, `items` and `scores`, for a live request that cannot wait for a frame.

        Args:
            history: In place of `user`, someone new: a list of their items, or a dict from items to values.
        """
        return lists.one_list(self._newcomers, user, n, history)

    def predict(
        self,
        pairs: object,
        *,
        context: Context | None = None,
        interval: float | None = None,
        skip_unknown: bool = False,
        user: Column | None = None,
        item: Column | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Expected values, as a frame of user, item and prediction.

        Args:
            pairs: (user, item) tuples, `Interactions`, or a frame or file with those columns or the
                training rows'. Columns named as the dimensions of the context give each row's situation.
            context: One situation for all the pairs.
            interval: A probability such as 0.9. Adds the prediction's std, lower and upper.
            skip_unknown: Leave out the pairs with a blank or unknown id, and warn of their number.
            user, item, encoding: As for `read`.
        """
        columns = {"user": user, "item": item}
        return predictions.predict(self.fitted, pairs, context, interval, skip_unknown, columns, encoding)

    # What it has learned

    def explain(self, user: Id, item: Id) -> Explanation:
        """What each factor, and each of the user's training items, adds to the score of their list."""
        return explanations.explain(self.fitted, user, item)

    def vectors(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The users' and the items' vectors, indexed by id. Their inner product is the score."""
        return factors.vectors(self.fitted)

    def similar_items(self, items: Ids, n: int = 10) -> pd.DataFrame:
        """The items with like factors (or else like users), as a frame of item, similar, rank and score."""
        return factors.similar_items(self.fitted, items, n)

    def top_items(self, n: int = 10) -> pd.DataFrame:
        """Each factor's items by expected count, as a frame of chain, factor, item, rank and score."""
        return factors.top_items(self.fitted, n)

    def top_words(self, n: int = 10) -> pd.DataFrame:
        """Each factor's words, as a frame of chain, factor, word, rank and score.

        The score is a word's chance in CTMP's topic, or its weight in PFEP's layer.
        """
        return factors.top_words(self.fitted, n)

    # More rows and items

    def read(self, rows: object, **options: object) -> Interactions:
        """More rows, with the columns and the policies of the training rows, unless `options` name others."""
        return later_rows.read_like_training(self.fitted, rows, options)

    def update(self, rows: object, *, refit: bool | None = None, **reading: object) -> Fit:
        """A new `Fit` that also has these rows, and their new users and items. Old ids keep their meaning.

        Rows that the fit holds already are skipped, returns cancel earlier purchases, and of ratings the
        latest stands. `training.notes[-1]` says what was done.

        Args:
            rows: `Interactions`, or whatever `read` takes, which is then read as the training rows were.
            refit: Fit all the rows anew, as the first fit did. By default if the model has no quicker
                way, or once a quarter of its pairs have come by updates.
            reading: Options of `read` that differ from the training rows', and tables of items and users.
        """
        fitted, code = updates.update(self.fitted, self.code, rows, refit, reading)
        return replace(self, fitted=fitted, code=code)

    def add_items(
        self,
        table: object,
        *,
        text: Columns = None,
        item: Column | None = None,
        encoder: Encoder | None = None,
        encoding: str | None = None,
    ) -> Fit:
        """A new `Fit` that also scores these items, from their text. Those that it has stay as they are.

        Args:
            table: A file, a frame, or a mapping from id to text, as for `Interactions.with_items`.
            encoder: If the fit's was a matrix, a row for each item of the table.
        """
        fitted = new_items.add_items(self.fitted, self.code, table, text, item, encoder, encoding)
        return self if fitted is self.fitted else replace(self, fitted=fitted)

    def save(self, path: FilePath) -> None:
        """Write one file that holds all of this fit, its ids and its log.

        An update is not written over the file that it began from if another program has replaced that since.
        """
        target = Path(path).resolve()
        if target not in self.versions:
            write_fitted(self.fitted, path)
            return
        rows = len(self.fitted.stored_log)
        with locked(path):
            loaded = self.versions[target]
            if rows > loaded.rows and stated_checksum(path) not in (loaded.checksum, None):
                raise InputError(f"{path} has changed since it was loaded. Load it, and update it again.")
            self.versions[target] = FileVersion(write_fitted(self.fitted, path), rows)

    # Looking into the posterior

    def simulate(self, draws: int = 10, seed: int = 0) -> Iterator[sp.csr_array]:
        """Copies of the training matrix, drawn from the posterior predictive."""
        return self._diagnosis().simulate(draws, seed)

    def check(self, draws: int = 10, seed: int = 0) -> pd.DataFrame:
        """Sparsity, activity and popularity in the training data, beside their range in simulated copies."""
        return self._diagnosis().check(draws, seed)

    def factor_use(self) -> pd.DataFrame:
        """Each factor's share of the counts, its effective users and items, and whether it is dead."""
        return self._diagnosis().factor_use()

    def calibration(self, test: Interactions, interval: float = 0.9, seed: int = 0) -> Calibration:
        """P(count > 0) and the intervals of users' totals, against held-out rows."""
        return self._diagnosis().calibration(test, interval, seed)

    def to_arviz(
        self,
        users: Ids | None = None,
        items: Ids | None = None,
        *,
        draws: int = 500,
        seed: int = 0,
        prior: bool = True,
    ) -> xr.DataTree:
        """Draws for some users and items, as ArviZ takes them. By default, the 20 most active of each."""
        return self._diagnosis().to_arviz(users, items, draws, seed, prior)

    @cached_property
    def _newcomers(self) -> Newcomers:
        return Newcomers(self.fitted, self.code)

    def _diagnosis(self) -> Diagnosis:
        from probrec.diagnostics.diagnosis import Diagnosis  # it imports JAX

        return Diagnosis(self.fitted, self.model)
