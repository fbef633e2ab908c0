"""`Fit`: a fitted model, spoken to in raw ids."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.tables import load_table
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_count
from probrec.files import FilePath
from probrec.inference.posterior import FAMILIES, Posterior
from probrec.serving import storage
from probrec.serving.ranking import Lists, top_lists
from probrec.serving.scorers import SCORERS, FactorScorer


@dataclass(frozen=True)
class Training:
    """How a fit came about. The lists have one entry a chain."""

    model: str
    settings: dict[str, Any]
    method: str
    seed: int
    dropout: float = 0.0
    elbo: list[list[float]] = field(default_factory=list, repr=False)
    stopped_by: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        text = self.model + (
            f" with {self.settings['factors']} factors" if "factors" in self.settings else ""
        )
        if not self.elbo:
            return text
        chains = f"{len(self.elbo)} chain{'s' * (len(self.elbo) > 1)}"
        steps = round(np.mean([len(trace) for trace in self.elbo]))
        reasons = " or ".join(sorted(set(self.stopped_by)))
        return f"{text} by {self.method}: {chains} of {steps} steps, stopped by {reasons}"


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    users: Vocabulary
    items: Vocabulary
    seen: sp.csr_array
    scorer: FactorScorer
    posterior: Posterior
    training: Training

    def __repr__(self) -> str:
        return f"Fit({self.training}; {len(self.users):,} users, {len(self.items):,} items)"

    @property
    def elbo(self) -> list[np.ndarray]:
        """For each chain, the ELBO after each step."""
        return [np.array(trace) for trace in self.training.elbo]

    @cached_property
    def device_scorer(self) -> FactorScorer:
        return jax.device_put(self.scorer)

    def hidden(self, include_seen: bool) -> sp.csr_array:
        """The pairs to keep off the lists."""
        return sp.csr_array(self.seen.shape, dtype=bool) if include_seen else self.seen

    def recommend(self, users: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """A frame of user, item, rank and score. See `recommend_in_chunks` for the options."""
        return pd.concat(self.recommend_in_chunks(users, n, **options), ignore_index=True)

    def recommend_in_chunks(
        self,
        users: Any = None,
        n: int = 10,
        *,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        chunk_size: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The best `n` items for each user, or fewer if fewer are left.

        Args:
            users: One id or many. By default, everyone.
            candidates: The only items that may appear.
            exclude: Items that may not appear: for everyone, or as a mapping from user to items.
            include_seen: Allow items that the user had in training.
            chunk_size: Users to a frame.
        """
        check_count("n", n)
        if chunk_size is not None:
            check_count("chunk_size", chunk_size)
        rows = np.arange(len(self.users)) if users is None else self.users.indices(users)
        hidden, allowed = self.hidden(include_seen), None
        if candidates is not None:
            allowed = self._item_mask(candidates)
        if isinstance(exclude, Mapping):
            hidden = hidden + self._pair_mask(exclude)
        elif exclude is not None:
            allowed = ~self._item_mask(exclude) & (True if allowed is None else allowed)
        chunks = top_lists(self.device_scorer, rows, n, hidden, allowed, chunk_size)
        return (self._frame(lists, "user", self.users.ids, "item") for lists in chunks)

    def predict(self, pairs: Any) -> pd.DataFrame:
        """Expected values, as a frame of user, item and prediction.

        Args:
            pairs: (user, item) tuples, a frame with those columns, or `Interactions`.
        """
        if isinstance(pairs, Interactions):
            pairs = pairs.to_frame()
        if not (isinstance(pairs, pd.DataFrame) or hasattr(pairs, "__arrow_c_stream__")):
            pairs = list(pairs)
            if not all(pd.api.types.is_list_like(pair) and len(pair) == 2 for pair in pairs):
                raise InputError("Expected (user, item) pairs, or a frame with those columns.")
            pairs = pd.DataFrame(pairs, columns=["user", "item"])
        table = load_table(pairs, {"user": None, "item": None}).frame
        users, items = self.users.indices(table["user"]), self.items.indices(table["item"])
        predictions = self.scorer.predict(users, items)
        return pd.DataFrame(
            {"user": self.users.ids[users], "item": self.items.ids[items], "prediction": predictions}
        )

    def similar_items(self, items: Any, n: int = 10) -> pd.DataFrame:
        """The items whose counts fall in the same factors, as a frame of item, similar, rank and score."""
        check_count("n", n)
        itself = sp.eye_array(len(self.items), dtype=bool, format="csr")
        chunks = top_lists(self._similarity, self.items.indices(items), n, itself)
        frames = (self._frame(lists, "item", self.items.ids, "similar") for lists in chunks)
        return pd.concat(frames, ignore_index=True)

    def top_items(self, n: int = 10) -> pd.DataFrame:
        """Each factor's items by expected count, as a frame of chain, factor, item, rank and score."""
        check_count("n", n)
        chains = max(1, len(self.training.elbo))
        profiles = chains * self.scorer.item_profiles()
        width = profiles.shape[1]
        scorer = FactorScorer(np.eye(width, dtype=np.float32), profiles)
        chunks = top_lists(scorer, np.arange(width), n, sp.csr_array(scorer.shape, dtype=bool))
        frame = pd.concat(self._frame(lists, "factor", pd.RangeIndex(width), "item") for lists in chunks)
        chain, frame["factor"] = divmod(frame["factor"], width // chains)
        frame.insert(0, "chain", chain)
        return frame.reset_index(drop=True)

    def save(self, path: FilePath) -> None:
        """Write one file that holds all of this fit, its ids and its seen items."""
        record = {
            "users": self.users.ids.tolist(),
            "items": self.items.ids.tolist(),
            "scorer": self.scorer.kind,
            "posterior": {site: marginal.family for site, marginal in self.posterior.items()},
            "training": asdict(self.training),
        }
        groups = {
            "seen": {"indices": self.seen.indices, "indptr": self.seen.indptr},
            "scorer": vars(self.scorer),
        }
        groups |= {f"posterior/{site}": vars(marginal) for site, marginal in self.posterior.items()}
        arrays = {
            f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()
        }
        storage.write(path, record, arrays)

    @cached_property
    def _similarity(self) -> FactorScorer:
        return jax.device_put(self.scorer.similarity())

    def _item_mask(self, items: Any) -> np.ndarray:
        mask = np.zeros(len(self.items), bool)
        mask[self.items.indices(items)] = True
        return mask

    def _pair_mask(self, items_of_user: Mapping[Any, Any]) -> sp.csr_array:
        items = [self.items.indices(ids) for ids in items_of_user.values()]
        rows = np.repeat(self.users.indices(items_of_user.keys()), [len(ids) for ids in items] or 0)
        columns = np.concatenate([np.zeros(0, int), *items])
        return sp.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=self.seen.shape)

    def _frame(self, lists: Lists, owner: str, owner_ids: pd.Index, listed: str) -> pd.DataFrame:
        row, place = np.nonzero(lists.items >= 0)
        ids = {owner: owner_ids[lists.users[row]], listed: self.items.ids[lists.items[row, place]]}
        return pd.DataFrame({**ids, "rank": place + 1, "score": lists.scores[row, place]})


def load(path: FilePath) -> Fit:
    """Open a file written by `Fit.save`."""
    record, arrays = storage.read(path)

    def group(name: str) -> storage.Arrays:
        return {
            key.rpartition("/")[2]: array for key, array in arrays.items() if key.rpartition("/")[0] == name
        }

    try:
        users, items = Vocabulary(record["users"], "user"), Vocabulary(record["items"], "item")
        indices, indptr = arrays["seen/indices"], arrays["seen/indptr"]
        seen = sp.csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(users), len(items)))
        seen.check_format(full_check=True)
        scorer = SCORERS[record["scorer"]](**group("scorer"))
        if scorer.shape != seen.shape:
            raise ValueError(f"it has {seen.shape} ids for {scorer.shape} scores")
        posterior = {
            site: FAMILIES[kind](**group(f"posterior/{site}")) for site, kind in record["posterior"].items()
        }
        return Fit(users, items, seen, scorer, posterior, Training(**record["training"]))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a consistent model file: {error!r}.") from None
