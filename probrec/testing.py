"""The contract that every model here keeps. To hold your own to it, under pytest:

class TestMine(probrec.testing.Contract):
    model = my_model
"""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_raises_regex
from pandas.testing import assert_frame_equal

from probrec.api.evaluate import evaluate
from probrec.api.fit import Fit
from probrec.api.fitting import fit
from probrec.api.loading import load
from probrec.data.interactions import Interactions
from probrec.data.splits import Split, split
from probrec.errors import InputError
from probrec.models.declared.variants import ModelLike, as_model
from probrec.models.neighbours.popular import Popular
from probrec.serving.abilities import EXPLANATIONS, INTERVALS, NEW_ITEMS, NEW_USERS, QUICK_UPDATES
from probrec.serving.links import LinkedScorer
from probrec.serving.training import Settings

_USERS = 120
_ITEMS = 60
_KINDS = ("red wine", "green tea", "blue cheese", "brown bread")
_DRAWS = 2000


@cache
def planted(ratings: bool = False) -> Split:
    """Four taste groups, with titles that tell them apart. The last user and the last item have no rows.

    User "u7" and item "i7" are in group 7 % 4.
    """
    rng = np.random.default_rng(0)
    groups = len(_KINDS)
    is_liked = np.arange(_USERS)[:, None] % groups == np.arange(_ITEMS) % groups
    is_used = rng.random(is_liked.shape) < np.where(is_liked, 0.7, 0.5 if ratings else 0.02)
    is_used[-1] = False
    is_used[:, -1] = False
    values = is_used * (2 + 2 * is_liked + rng.integers(2, size=is_used.shape)) if ratings else is_used

    users = [f"u{number}" for number in range(_USERS)]
    items = [f"i{number}" for number in range(_ITEMS)]
    kinds = np.resize(_KINDS, _ITEMS)
    titles = [f"{kind} {number}" for number, kind in enumerate(kinds)]
    feedback = "ratings" if ratings else "counts"
    data = Interactions.from_sparse(sp.csr_array(values), users=users, items=items, feedback=feedback)
    table = pd.DataFrame({"item": items, "text": titles, "kind": kinds})
    return split(data.with_items(table, features="kind"))


def planted_groups(ids: Iterable[str]) -> set[int]:
    return {int(name[1:]) % len(_KINDS) for name in ids}


class Contract:
    """Set `model`, and perhaps `options` for `fit`. The model must take its sizes from the data.

    Each ability is tested if the fit has it. If not, the request must be refused.
    """

    model: ClassVar[ModelLike]
    options: ClassVar[Settings] = {}
    personal: ClassVar[bool] = True  # whether its lists should beat popularity, or its ratings the mean

    @classmethod
    def parts(cls) -> Split:
        varied_counts = replace(planted(ratings=True)[0], feedback="counts")
        return planted(as_model(cls.model).suited_to(varied_counts).predicts_ratings)

    @classmethod
    def fit_anew(cls) -> Fit:
        return fit(cls.model, cls.parts()[0], **cls.options)

    @classmethod
    @cache
    def fitted(cls) -> Fit:
        return cls.fit_anew()

    @classmethod
    @cache
    def loaded(cls, with_code: bool = False) -> Fit:
        """A model whose own declaration serves new users and updates is given again for those."""
        with tempfile.TemporaryDirectory() as folder:
            cls.fitted().save(Path(folder, "model"))
            if (
                with_code
                and not NEW_USERS.held_by(cls.fitted().result)
                and cls.fitted().result.takes_local_steps
            ):
                return load(Path(folder, "model"), model=cls.model, guide=cls.options.get("guide"))
            return load(Path(folder, "model"))

    @classmethod
    def check(cls) -> None:
        """Run every test, without pytest."""
        for name in dir(cls):
            if name.startswith("test_"):
                getattr(cls(), name)()

    # Lists

    def test_it_finds_planted_tastes(self) -> None:
        train, test = self.parts()
        if train.feedback == "ratings":
            error = evaluate(self.fitted(), test, metrics="rmse")["rmse"] / test.values.std()
            assert error < (0.7 if self.personal else 1.05), f"The RMSE is {error} of the mean rating's"
            return
        ours = evaluate(self.fitted(), test, metrics="ndcg")["ndcg@10"]
        popular = evaluate(fit(Popular(), train), test, metrics="ndcg")["ndcg@10"]
        assert ours >= (2 if self.personal else 1) * popular, (
            f"nDCG@10 is {ours}, and popularity has {popular}"
        )

    def test_a_full_list_holds_each_unseen_item_once_best_first(self) -> None:
        lists = self.fitted().recommend(n=_ITEMS + 5)
        seen = self.parts()[0].to_frame()
        assert len(lists) == _USERS * _ITEMS - len(seen)
        assert not pd.concat([lists, seen]).duplicated(["user", "item"]).any()
        assert np.isfinite(lists["score"]).all()
        assert lists.groupby("user")["score"].is_monotonic_decreasing.all()

    def test_predictions_are_the_scores_of_the_lists(self) -> None:
        with_rows = self.fitted().users.ids[:-1]  # the last user gets popular items
        lists = self.fitted().recommend(with_rows, n=3)
        scorer = self.fitted().scorer
        scores = lists["score"].to_numpy()
        if scorer.rating_range is not None:
            scores = scores.clip(*scorer.rating_range)
        if isinstance(scorer, LinkedScorer):
            scores = scorer.expected(self.fitted().users.indices(lists["user"]), scores)
        assert_allclose(self.fitted().predict(lists)["prediction"], scores, rtol=1e-3, atol=1e-5)

    def test_filters_keep_the_order_of_the_rest(self) -> None:
        best = self.fitted().recommend("u1", n=8)["item"].tolist()
        assert self.fitted().recommend("u1", n=5, exclude=best[:3])["item"].tolist() == best[3:]
        assert self.fitted().recommend("u1", candidates=best[::-2])["item"].tolist() == best[1::2]

    def test_chunks_change_nothing(self) -> None:
        assert_frame_equal(self.fitted().recommend(chunk_size=7), self.fitted().recommend())

    def test_an_unknown_id_is_named(self) -> None:
        with assert_raises_regex(InputError, "nobody"):
            self.fitted().recommend("nobody")

    def test_a_seed_gives_the_same_scores(self) -> None:
        """To the last bit on a CPU. An accelerator adds in an order of its own."""
        everyone = np.arange(_USERS)
        first = self.fitted().scorer.scores(everyone)
        tolerance = 0 if jax.default_backend() == "cpu" else 0.02 * np.abs(first).max()
        assert_allclose(self.fit_anew().scorer.scores(everyone), first, rtol=0, atol=tolerance)

    def test_it_loads_without_its_source(self) -> None:
        interval = 0.9 if self.fitted().has_intervals else None
        assert_frame_equal(
            self.loaded().recommend(interval=interval), self.fitted().recommend(interval=interval)
        )
        assert type(self.loaded().result) is type(self.fitted().result)
        assert self.loaded().posterior.keys() == self.fitted().posterior.keys()

    # Abilities

    def test_a_new_user_gets_items_of_their_group(self) -> None:
        history = self._values_of_group_one()
        if NEW_USERS.name not in self.fitted().abilities:
            with assert_raises_regex(InputError, "cannot serve a new user"):
                self.fitted().recommend(history=history)
            return
        before = self.fitted().recommend(n=2)
        lists = self.fitted().recommend(history=history, n=3)
        assert len(lists) == 3
        assert not set(lists["item"]) & set(history)
        assert not self.personal or planted_groups(lists["item"]) == {1}
        assert_frame_equal(self.loaded(with_code=True).recommend(history=history, n=3), lists, atol=1e-5)
        assert_frame_equal(self.fitted().recommend(n=2), before)

    def test_a_quick_update_takes_a_new_user(self) -> None:
        history = self._values_of_group_one()
        rows = pd.DataFrame({"user": "fresh", "item": list(history), "value": list(history.values())})
        if QUICK_UPDATES.name not in self.fitted().abilities:
            with assert_raises_regex(InputError, "no update but a refit"):
                self.fitted().update(rows, refit=False)
            return
        updated = self.loaded(with_code=True).update(rows, refit=False)
        assert updated.users.ids.tolist() == [*self.fitted().users.ids, "fresh"]
        assert not self.personal or planted_groups(updated.recommend("fresh", 3)["item"]) == {1}
        assert not self.personal or planted_groups(updated.recommend("u2", 1)["item"]) == {2}

    def test_past_items_of_the_group_explain_a_score(self) -> None:
        (best,) = self.fitted().recommend("u1", 1).itertuples()
        if EXPLANATIONS.name not in self.fitted().abilities:
            with suppress(InputError):
                assert self.fitted().explain("u1", best.item).items is None
            return
        explanation = self.loaded().explain("u1", best.item)
        assert explanation.items is not None
        past_items = explanation.items.iloc[:-1]  # the last row is only what these leave of the score
        train = self.parts()[0]
        assert set(past_items["item"]) == set(train.to_frame().query("user == 'u1'")["item"])
        assert_allclose(explanation.score, best.score, rtol=1e-4)
        if self.personal:
            assert planted_groups(past_items["item"][:2]) == {1}
            # The items give most of the score or, in a centred model, most of its gap to the mean rating.
            explained = past_items["contribution"].sum()
            wholes = (
                [best.score, best.score - train.values.mean()]
                if train.feedback == "ratings"
                else [best.score]
            )
            assert np.isclose(explained, wholes, rtol=0.35).any(), (
                f"The items give {explained} of {best.score}"
            )

    def test_a_new_item_finds_its_group(self) -> None:
        table = {"novel": "green tea"}
        if NEW_ITEMS.name not in self.fitted().abilities:
            with assert_raises_regex(InputError, "cannot score new items"):
                self.fitted().add_items(table)
            return
        larger = self.fitted().add_items(table)
        users = self.fitted().users.ids[:-1]
        scores = larger.predict([(user, "novel") for user in users])["prediction"]
        assert scores.groupby(np.arange(len(users)) % len(_KINDS)).mean().idxmax() == 1
        assert_frame_equal(
            larger.recommend(users, exclude=["novel"]), self.fitted().recommend(users), atol=1e-5
        )

    def test_posterior_draws_agree_with_the_scores_and_their_intervals(self) -> None:
        result = self.fitted().result
        if not INTERVALS.held_by(result):
            with assert_raises_regex(InputError, "no uncertainty"):
                self.fitted().recommend("u1", interval=0.9)
            return
        best = self.fitted().recommend("u1", n=3, interval=0.9)
        assert ((best["lower"] < best["upper"]) & (best["std"] > 0)).all()
        users = self.fitted().users.indices(best["user"])
        items = self.fitted().items.indices(best["item"])
        uncertainty = result.uncertainty()
        rng = np.random.default_rng(0)
        draws = np.array([uncertainty.draw(rng).predict(users, items) for _ in range(_DRAWS)], float)
        _, variance = uncertainty.moments(users, items)
        standard_errors = np.sqrt(variance / _DRAWS)
        assert (
            np.abs(draws.mean(0) - best["score"]) < 5 * standard_errors + 1e-4 * best["score"].abs()
        ).all()
        assert_allclose(draws.std(0), np.sqrt(variance), rtol=0.15)

    def test_the_export_to_arviz_holds_the_same_rates(self) -> None:
        if self.fitted().structure is None:
            with assert_raises_regex(InputError, "no posterior of factors"):
                self.fitted().to_arviz()
            return
        best = self.fitted().recommend("u1", n=3)
        tree = self.fitted().to_arviz("u1", best["item"], draws=_DRAWS, prior=False)
        factors = self.fitted().result.factors()
        assert factors is not None
        rates = factors.predict(
            self.fitted().users.indices(best["user"]), self.fitted().items.indices(best["item"])
        )
        drawn = tree.posterior["pair_rate"].stack(sample=["chain", "draw"])[0]
        assert_allclose(drawn.mean("sample"), rates, rtol=0.15, atol=float(drawn.std("sample").min()) / 10)
        assert "log_likelihood" not in tree or np.isfinite(tree.log_likelihood["counts"]).all()

    def _values_of_group_one(self) -> dict[str, int]:
        if self.parts()[0].feedback == "ratings":
            return {"i1": 5, "i5": 5, "i9": 5, "i13": 5, "i0": 2, "i2": 2, "i3": 2}
        return {"i1": 1, "i5": 1, "i9": 1, "i13": 1}
