"""What the report says of a fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probrec.api.evaluate import evaluate
from probrec.api.fit import Fit
from probrec.data.interactions import Interactions
from probrec.diagnostics import checks, page, plots
from probrec.errors import InputError
from probrec.evaluation.metrics import RANKING
from probrec.files import FilePath, check_destination, replacing

_INTERVAL = 0.9
_COPIES = 10
_LISTED = 6
_LONGEST_TITLE = 90


def report(fit: Fit, path: FilePath, test: Interactions | None = None) -> None:
    """Write one self-contained HTML page. Held-out rows add scores and calibration."""
    check_destination(path)
    html = page.document("probrec report", _parts(fit, test))
    with replacing(path) as stream:
        stream.write(html.encode(errors="replace"))


def _parts(fit: Fit, test: Interactions | None) -> Iterator[str]:
    sizes = f"{len(fit.users):,} users, {len(fit.items):,} items and {fit.observed.nnz:,} pairs"
    yield page.paragraph(f"{fit.training}. Fitted to {sizes}.")
    if test is not None:
        yield page.section("Held-out lists", "All the items that a user has not trained on are ranked.")
        scores = evaluate(fit, test, metrics=[*RANKING, "coverage"])
        yield page.table(
            pd.DataFrame([{name: x for name, x in scores.items() if "@" in name or name == "users"}])
        )
    if fit.structure is not None:
        use = fit.factor_use()
        dead = f"{use['dead'].sum():,} of {len(use):,} factors are dead, with under 1% of an even share."
        yield page.section("Convergence and factors", f"One line is one chain. {dead}")
        yield page.image(plots.progress(fit.elbo, use), "The ELBO by step, and each factor's share")
        try:
            yield from _predictive(fit, test)
        except InputError as error:  # a custom likelihood without its model, or past the simulation's limit
            yield page.section("Predictive checks", f"Left out. {error}")
        yield page.section("Top items", "The factors of the first chain, largest first.")
        top = fit.top_items(_LISTED).query("chain == 0").groupby("factor")["item"]
        factors = use.query("chain == 0 and not dead").sort_values("share", ascending=False).itertuples()
        yield page.cards(
            {f"Factor {f.factor}, {f.share:.1%}": _titles(fit, top.get_group(f.factor)) for f in factors}
        )

    yield page.section("Sample lists", "For users of low, middle and high activity.")
    by_activity = np.argsort(np.diff(fit.observed.indptr), kind="stable")
    users = fit.users.ids[pd.unique(by_activity[(np.array([0.1, 0.5, 0.9]) * len(by_activity)).astype(int)])]
    lists = fit.recommend(users, _LISTED).groupby("user", sort=False)["item"]
    yield page.cards({f"User {user}": _titles(fit, items) for user, items in lists})


def _predictive(fit: Fit, test: Interactions | None) -> Iterator[str]:
    copies = list(fit.simulate(_COPIES))
    yield page.section(
        "Predictive checks", f"The training data beside {_COPIES} copies simulated from the fit."
    )
    yield page.image(
        plots.activity(fit.fitted.evidence, copies), "Activity and popularity, observed and simulated"
    )
    yield page.table(checks.predictive_checks(fit.fitted.evidence, copies).reset_index())
    if test is None:
        yield page.section("Calibration", "This needs held-out rows: give them with --test.")
        return
    found = fit.calibration(test, _INTERVAL)
    yield page.section(
        "Calibration", f"On the held-out rows: chances of use, and {_INTERVAL:.0%} intervals of totals."
    )
    yield page.image(plots.calibration(found, _INTERVAL), "Calibration by user activity")
    yield page.table(found.totals.reset_index())


def _titles(fit: Fit, items: pd.Series) -> list[str]:
    texts = [str(item) if fit.titles is None else fit.titles[item] or str(item) for item in items]
    return [text if len(text) <= _LONGEST_TITLE else f"{text[:_LONGEST_TITLE]}…" for text in texts]
