"""The contract that every model here keeps. To hold your own to it, under pytest:

class TestMine(probrec.testing.Contract):
    model = my_model
"""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr
from probrec.data.interactions import Interactions

_GROUPS, _USERS, _ITEMS = 4, 120, 60


def planted(ratings: bool = False) -> tuple[Interactions, Interactions]:
    """Four taste groups, with titles that tell them apart. The last user and the last item have no rows."""
    rng = np.random.default_rng(0)
    liked = np.arange(_USERS)[:, None] % _GROUPS == np.arange(_ITEMS) % _GROUPS
    used = rng.random(liked.shape) < np.where(liked, 0.7, 0.5 if ratings else 0.02)
    used[-1], used[:, -1] = False, False
    users, items = [f"u{n}" for n in range(_USERS)], [f"i{n}" for n in range(_ITEMS)]
    kinds = ("red wine", "green tea", "blue cheese", "brown bread")
    titles = [f"{kinds[n % _GROUPS]} {n}" for n in range(_ITEMS)]
    values = used * (2 + 2 * liked + rng.integers(2, size=used.shape)) if ratings else used
    feedback = "ratings" if ratings else "counts"
    data = Interactions.from_sparse(sp.csr_array(values), users=users, items=items, feedback=feedback)
    table = pd.DataFrame({"item": items, "text": titles, "kind": np.resize(kinds, _ITEMS)})
    return pr.split(data.with_items(table, features="kind"))


class Contract:
    """Set `model`, and perhaps `options` for `fit`. The model must take its sizes from the data."""

    model: ClassVar[Any]
    options: ClassVar[dict[str, Any]] = {}
    personal: ClassVar[bool] = True  # whether its lists should beat popularity, or its ratings the mean

    @classmethod
    def parts(cls) -> tuple[Interactions, Interactions]:
        return planted(getattr(cls.model, "predicts_ratings", False))

    @classmethod
    def fit_anew(cls) -> Any:
        return pr.fit(cls.model, cls.parts()[0], **cls.options)

    @classmethod
    @cache
    def fitted(cls) -> Any:
        return cls.fit_anew()

    @classmethod
    def check(cls) -> None:
        """Run every test, without pytest."""
        for name in dir(cls):
            if name.startswith("test_"):
                getattr(cls(), name)()

    def test_it_finds_planted_tastes(self) -> None:
        train, test = self.parts()
        if train.values.max() > 1:
            error = pr.evaluate(self.fitted(), test, metrics="rmse")["rmse"] / test.values.std()
            assert error < (0.7 if self.personal else 1.05), f"The RMSE is {error} of the mean rating's"
            return
        ours, popular = (
            pr.evaluate(f, test)["ndcg@10"] for f in (self.fitted(), pr.fit(pr.models.Popular(), train))
        )
        assert ours >= (2 if self.personal else 1) * popular, (
            f"nDCG@10 is {ours}, and popularity has {popular}"
        )

    def test_a_full_list_holds_each_unseen_item_once_best_first(self) -> None:
        lists, seen = self.fitted().recommend(n=_ITEMS + 5), self.parts()[0].to_frame()
        assert len(lists) == _USERS * _ITEMS - len(seen)
        assert not pd.concat([lists, seen]).duplicated(["user", "item"]).any()
        assert np.isfinite(lists["score"]).all()
        assert lists.groupby("user")["score"].is_monotonic_decreasing.all()

    def test_predictions_are_the_scores_of_the_lists(self) -> None:
        with_rows = self.fitted().users.ids[:-1]  # the last user gets popular items
        lists = self.fitted().recommend(with_rows, n=3)
        bounds = getattr(self.fitted().scorer, "bounds", None)
        scores = lists["score"].clip(*() if bounds is None else bounds)
        np.testing.assert_allclose(self.fitted().predict(lists)["prediction"], scores, rtol=1e-3, atol=1e-5)

    def test_filters_keep_the_order_of_the_rest(self) -> None:
        best = self.fitted().recommend("u1", n=8)["item"].tolist()
        assert self.fitted().recommend("u1", n=5, exclude=best[:3])["item"].tolist() == best[3:]
        assert self.fitted().recommend("u1", candidates=best[::-2])["item"].tolist() == best[1::2]

    def test_chunks_change_nothing(self) -> None:
        pd.testing.assert_frame_equal(self.fitted().recommend(chunk_size=7), self.fitted().recommend())

    def test_an_unknown_id_is_named(self) -> None:
        with np.testing.assert_raises_regex(pr.InputError, "nobody"):
            self.fitted().recommend("nobody")

    def test_a_seed_gives_the_same_scores(self) -> None:
        lists = self.fitted().recommend(n=3)
        again, first = (fit.predict(lists)["prediction"] for fit in (self.fit_anew(), self.fitted()))
        np.testing.assert_allclose(again, first, rtol=0.02, atol=1e-4)

    def test_it_loads_without_its_source(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.fitted().save(Path(folder, "model"))
            loaded = pr.load(Path(folder, "model"))
        interval = 0.9 if loaded.has_intervals else None
        pd.testing.assert_frame_equal(*(f.recommend(interval=interval) for f in (loaded, self.fitted())))
        assert loaded.posterior.keys() == self.fitted().posterior.keys()

    def test_posterior_draws_agree_with_the_scores(self) -> None:
        fit = self.fitted()
        if fit.structure and fit.has_intervals:
            best = fit.recommend("u1", n=3)
            tree = fit.to_arviz("u1", best["item"], draws=2000, prior=False)
            np.testing.assert_allclose(
                tree.posterior["pair_rate"].mean(["chain", "draw"])[0], best["score"], rtol=0.15
            )
            assert np.isfinite(tree.log_likelihood["counts"]).all()
