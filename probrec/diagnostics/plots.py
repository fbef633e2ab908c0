"""The figures of the report and of a comparison."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from probrec.diagnostics.calibration import Calibration

_BLUE = "#1f6fb2"
_GREY = "#9aa5b1"
_PANEL_WIDTH = 4.6
_PANEL_HEIGHT = 3.2


def progress(objective: Sequence[Sequence[float]], factor_use: pd.DataFrame) -> Figure:
    """Each chain's ELBO by step, if the engine has one, and its factors' shares."""
    figure = _panels(2 if objective else 1)
    if objective:
        elbo_axes = figure.axes[0]
        elbo_axes.set(xlabel="step", ylabel="ELBO")
        for trace in objective:
            elbo_axes.plot(np.arange(len(trace)) + 1, trace, color=_BLUE, alpha=0.7)

    share_axes = figure.axes[-1]
    share_axes.set(xlabel="factors, by size", ylabel="share")
    for _, shares in factor_use.groupby("chain")["share"]:
        largest_first = np.sort(shares)[::-1]
        share_axes.plot(np.arange(len(shares)) + 1, largest_first, ".-", color=_BLUE, alpha=0.5)
    share_axes.set_ylim(bottom=0)

    for axes in figure.axes:
        axes.locator_params("x", integer=True)
    return figure


def activity(observed: sp.csr_array, copies: Sequence[sp.csr_array]) -> Figure:
    """The tails of the users' activity and of the items' popularity."""
    figure = _panels(2)
    user_axes, item_axes = figure.axes
    user_axes.set(xlabel="items a user", ylabel="share of users with as many")
    item_axes.set(xlabel="users an item", ylabel="share of items with as many")

    def draw(counts: sp.csr_array, color: str, label: str | None) -> None:
        used = counts > 0
        _survival_curve(user_axes, used.sum(axis=1), color, label)
        _survival_curve(item_axes, used.sum(axis=0), color, label)

    for number, copy in enumerate(copies):
        draw(copy, _GREY, "simulated" if number == 0 else None)
    draw(observed, _BLUE, "observed")
    user_axes.legend(frameon=False)
    return figure


def calibration(found: Calibration, interval: float) -> Figure:
    figure = _panels(2)
    probability_axes, total_axes = figure.axes

    probability_axes.set(xlabel="predicted P(count > 0)", ylabel="observed share")
    shown = found.probabilities.query("observed > 0 and activity != 'all'")
    for name, bands in shown.groupby("activity", sort=False):
        probability_axes.loglog(bands["predicted"], bands["observed"], "o-", label=f"{name} activity")
    probability_axes.axline((0.01, 0.01), (0.1, 0.1), color=_GREY, linestyle="--", label="ideal")
    probability_axes.legend(frameon=False)

    total_axes.set(xlabel="user activity", ylabel="totals inside their interval")
    total_axes.bar(found.totals.index, found.totals["covered_exactly"], color=_BLUE, width=0.5)
    total_axes.axhline(interval, color=_GREY, linestyle="--")
    total_axes.set_ylim(0, 1)
    return figure


def comparison(scores: pd.DataFrame) -> Figure:
    """Curves over the lists' length where it varies, and otherwise bars with the intervals of the gains."""
    by_metric = scores.groupby(["items", "metric"], sort=False)
    seconds = scores.groupby("model", sort=False)["seconds"].first()
    models = seconds.index
    figure = _panels(by_metric.ngroups + 1)
    *metric_axes, seconds_axes = figure.axes

    bar_labels = list(models)  # only the first panel of bars has them
    for axes, ((items, metric), rows) in zip(metric_axes, by_metric, strict=True):
        has_several_lengths = len(rows) > len(models)
        if has_several_lengths:
            curves = rows.pivot(index="k", columns="model", values="mean")
            axes.plot(curves[models], ".-")
            axes.set(xlabel="k", ylabel=f"{metric}, {items} items")
        else:
            length = rows["k"].iloc[0]
            name = f"{metric}@{length}" if length else metric
            _bars(axes, rows["mean"], bar_labels, errors=rows["upper"] - rows["gain"])
            axes.set(xlabel=f"{name}, {items} items")
            bar_labels = []
    _bars(seconds_axes, seconds, bar_labels)
    seconds_axes.set(xlabel="seconds a fit")
    return figure


def _panels(count: int) -> Figure:
    """A figure with so many axes side by side."""
    figure = Figure(figsize=(_PANEL_WIDTH * count, _PANEL_HEIGHT), layout="constrained")
    figure.subplots(1, count)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _survival_curve(axes: Axes, sizes: np.ndarray, color: str, label: str | None) -> None:
    distinct_sizes, frequencies = np.unique(sizes, return_counts=True)
    share_at_least = frequencies[::-1].cumsum()[::-1] / frequencies.sum()
    is_positive = distinct_sizes > 0
    axes.loglog(distinct_sizes[is_positive], share_at_least[is_positive], color=color, label=label)


def _bars(axes: Axes, values: pd.Series, labels: list[str], errors: pd.Series | None = None) -> None:
    """A model's bar has the colour of its curve."""
    places = np.arange(len(values))
    axes.barh(places, values, xerr=errors, color=[f"C{place}" for place in places])
    axes.set_yticks(places, labels, parse_math=False)
    axes.invert_yaxis()
