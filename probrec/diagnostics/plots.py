"""The figures of the report and of a comparison."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.figure import Figure

from probrec.diagnostics.calibration import Calibration

_BLUE, _GREY = "#1f6fb2", "#9aa5b1"


def panels(*labels: tuple[str, str]) -> Figure:
    """Side by side, each with its (x, y) labels."""
    figure = Figure(figsize=(4.6 * len(labels), 3.2), layout="constrained")
    for axes, (x, y) in zip(figure.subplots(1, len(labels), squeeze=False)[0], labels, strict=True):
        axes.set(xlabel=x, ylabel=y)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def progress(elbo: Sequence[np.ndarray], use: pd.DataFrame) -> Figure:
    figure = panels(*[("step", "ELBO")] * bool(elbo), ("factors, by size", "share of the counts"))
    for trace in elbo:
        figure.axes[0].plot(np.arange(len(trace)) + 1, trace, color=_BLUE, alpha=0.7)
    for _, shares in use.groupby("chain")["share"]:
        figure.axes[-1].plot(np.arange(len(shares)) + 1, np.sort(shares)[::-1], ".-", color=_BLUE, alpha=0.5)
    figure.axes[-1].set_ylim(bottom=0)
    for axes in figure.axes:
        axes.locator_params("x", integer=True)
    return figure


def activity(observed: sp.csr_array, copies: Sequence[sp.csr_array]) -> Figure:
    figure = panels(
        ("items a user", "share of users with as many"), ("users an item", "share of items with as many")
    )
    for axes, axis in zip(figure.axes, (1, 0), strict=True):
        for number, matrix in enumerate([*copies, observed]):
            sizes, counts = np.unique((matrix > 0).sum(axis=axis), return_counts=True)
            at_least = counts[::-1].cumsum()[::-1] / counts.sum()
            label = "observed" if matrix is observed else None if number else "simulated"
            axes.loglog(
                sizes[sizes > 0],
                at_least[sizes > 0],
                color=_BLUE if matrix is observed else _GREY,
                label=label,
            )
    figure.axes[0].legend(frameon=False)
    return figure


def comparison(scores: pd.DataFrame) -> Figure:
    """Curves over the lists' length where it varies, and otherwise bars with the intervals of the gains."""
    metrics = dict(iter(scores.groupby(["items", "metric"], sort=False)))
    seconds = scores.groupby("model", sort=False)["seconds"].first()
    figure = panels(*[("", "")] * len(metrics), ("seconds a fit", ""))

    def bars(axes: Any, values: pd.Series, reach: pd.Series | None = None) -> None:
        places, is_first = np.arange(len(values)), not any(other.patches for other in figure.axes)
        axes.barh(places, values, xerr=reach, color=[f"C{n}" for n in places])
        axes.set_yticks(places, seconds.index if is_first else [], parse_math=False)
        axes.invert_yaxis()

    for axes, ((items, metric), rows) in zip(figure.axes, metrics.items(), strict=False):
        if len(rows) > len(seconds):
            axes.plot(rows.pivot(index="k", columns="model", values="mean")[seconds.index], ".-")
            axes.set(xlabel="k", ylabel=f"{metric}, {items} items")
        else:
            bars(axes, rows["mean"], rows["upper"] - rows["gain"])
            axes.set(xlabel=f"{metric}@{rows['k'].iloc[0]}".removesuffix("@0") + f", {items} items")
    bars(figure.axes[-1], seconds)
    return figure


def calibration(found: Calibration, interval: float) -> Figure:
    figure = panels(
        ("predicted P(count > 0)", "observed share"), ("user activity", "totals inside their interval")
    )
    chances, totals = figure.axes
    for name, bands in found.probabilities.query("observed > 0 and activity != 'all'").groupby(
        "activity", sort=False
    ):
        chances.loglog(bands["predicted"], bands["observed"], "o-", label=f"{name} activity")
    chances.axline((0.01, 0.01), (0.1, 0.1), color=_GREY, linestyle="--", label="ideal")
    chances.legend(frameon=False)
    totals.bar(found.totals.index, found.totals["covered_exactly"], color=_BLUE, width=0.5)
    totals.axhline(interval, color=_GREY, linestyle="--")
    totals.set_ylim(0, 1)
    return figure
