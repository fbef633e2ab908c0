"""What the report says of a fit. Each section is a series of pieces of HTML."""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.diagnostics import page, plots
from probrec.diagnostics.diagnosis import Diagnosis
from probrec.diagnostics.factor_use import MIN_LIVE_SHARE
from probrec.errors import InputError
from probrec.serving.fitted import Fitted

_INTERVAL = 0.9
_COPIES = 10
_SEED = 0
_MAX_TITLE_LENGTH = 90
_SAMPLE_QUANTILES = np.array([0.1, 0.5, 0.9])  # of the users' activity


def overview(fitted: Fitted) -> Iterator[str]:
    sizes = f"{len(fitted.users):,} users, {len(fitted.items):,} items and {fitted.observed.nnz:,} pairs"
    yield page.paragraph(f"{fitted.training}. Fitted to {sizes}.")


def held_out_scores(scores: Mapping[str, float]) -> Iterator[str]:
    shown = {name: value for name, value in scores.items() if "@" in name or name == "users"}
    yield page.section("Held-out lists", "All the items that a user has not trained on are ranked.")
    yield page.table(pd.DataFrame([shown]))


def posterior(diagnosis: Diagnosis, top_items: pd.DataFrame, test: Interactions | None) -> Iterator[str]:
    """The sections that only a declared factorization has."""
    factor_use = diagnosis.factor_use()
    yield from _convergence(diagnosis.fitted, factor_use)
    parts = {"Predictive checks": _predictive_checks(diagnosis), "Calibration": _calibration(diagnosis, test)}
    for heading, pieces in parts.items():
        try:
            yield from pieces
        except InputError as error:  # such as a custom likelihood without its model
            yield page.section(heading, f"Left out. {error}")
    yield from _top_items(diagnosis.fitted, top_items, factor_use)


def sample_users(fitted: Fitted) -> pd.Index:
    """The ids of the users whose lists `sample_lists` shows."""
    least_active_first = np.argsort(np.diff(fitted.observed.indptr), kind="stable")
    places = (_SAMPLE_QUANTILES * len(least_active_first)).astype(int)
    return fitted.users.ids[pd.unique(least_active_first[places])]


def sample_lists(fitted: Fitted, lists: pd.DataFrame) -> Iterator[str]:
    items_by_user = lists.groupby("user", sort=False)["item"]
    yield page.section("Sample lists", "For users of low, middle and high activity.")
    yield page.cards({f"User {user}": _titles(fitted, items) for user, items in items_by_user})


def _convergence(fitted: Fitted, factor_use: pd.DataFrame) -> Iterator[str]:
    yield page.section(
        "Convergence and factors",
        f"One line is one chain. {factor_use['dead'].sum():,} of {len(factor_use):,} factors are dead, "
        f"with under {MIN_LIVE_SHARE:.0%} of an even share.",
    )
    figure = plots.progress(fitted.training.objective, factor_use)
    yield page.image(figure, "The ELBO by step, and each factor's share")


def _predictive_checks(diagnosis: Diagnosis) -> Iterator[str]:
    copies = list(diagnosis.simulate(_COPIES, _SEED))
    yield page.section(
        "Predictive checks", f"The training data beside {_COPIES} copies simulated from the fit."
    )
    if not diagnosis.result.structure.is_observed_only:
        figure = plots.activity(diagnosis.observed, copies)
        yield page.image(figure, "Activity and popularity, observed and simulated")
    yield page.table(diagnosis.checks_of(copies).reset_index())


def _calibration(diagnosis: Diagnosis, test: Interactions | None) -> Iterator[str]:
    if test is None:
        yield page.section("Calibration", "This needs held-out rows: give them with --test.")
        return
    found = diagnosis.calibration(test, _INTERVAL, _SEED)
    yield page.section(
        "Calibration", f"On the held-out rows: chances of use, and {_INTERVAL:.0%} intervals of totals."
    )
    yield page.image(plots.calibration(found, _INTERVAL), "Calibration by user activity")
    yield page.table(found.totals.reset_index())


def _top_items(fitted: Fitted, top_items: pd.DataFrame, factor_use: pd.DataFrame) -> Iterator[str]:
    items_by_factor = top_items.query("chain == 0").groupby("factor")["item"]
    live_factors = factor_use.query("chain == 0 and not dead").sort_values("share", ascending=False)
    cards = {}
    for row in live_factors.itertuples():
        heading = f"Factor {row.factor}, {row.share:.1%}"
        cards[heading] = _titles(fitted, items_by_factor.get_group(row.factor))
    yield page.section("Top items", "The factors of the first chain, largest first.")
    yield page.cards(cards)


def _titles(fitted: Fitted, items: pd.Series) -> list[str]:
    """An item with no title goes by its id."""

    def title_of(item: Hashable) -> str:
        title = None if fitted.titles is None else fitted.titles[item]
        text = title or str(item)
        return text if len(text) <= _MAX_TITLE_LENGTH else f"{text[:_MAX_TITLE_LENGTH]}…"

    return [title_of(item) for item in items]
