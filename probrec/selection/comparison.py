"""What `compare` gives: each model's means, and its paired gain over the first."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from probrec.errors import check_choice
from probrec.evaluation.cases import UserSums
from probrec.files import FilePath, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVEL = 0.95


@dataclass(frozen=True)
class Comparison:
    """`scores` has a row for each model and metric: its mean, and its gain over the first model."""

    scores: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """Models × metrics, and the seconds of one fit."""
        seconds = self.scores.groupby("model", sort=False)["seconds"].first()
        means = self.scores.assign(key=self._keys).pivot_table("mean", "model", "key", sort=False)
        return means.rename_axis(columns=None).assign(seconds=seconds)

    def plot(self, path: FilePath | None = None) -> "Figure":
        """A matplotlib figure, which is also written if a path ending in .png, .svg or .pdf is given."""
        from probrec.diagnostics import plots  # matplotlib is slow to import

        figure = plots.comparison(self.scores)
        if path is not None:
            with replacing(path) as stream:
                figure.savefig(stream, format=picture_format(path), dpi=150)
        return figure

    def __repr__(self) -> str:
        scores = self.scores
        first_model = scores["model"].iloc[0]
        cells = []
        for row in scores.itertuples():
            has_gain = row.model != first_model and not np.isnan(row.gain)
            gain = f" ({row.gain:+.4f} ± {row.gain - row.lower:.4f})" if has_gain else ""
            cells.append(f"{row.mean:.4f}{gain}")
        text = scores.assign(key=self._keys, cell=cells).pivot_table(
            "cell", "model", "key", "first", sort=False
        )
        text = text.fillna("").assign(seconds=self.table["seconds"].round(1))
        legend = f"In brackets: the gain over the first model, with its {_LEVEL:.0%} interval over users."
        return f"{text.rename_axis(index=None, columns=None).to_string()}\n{legend}"

    @property
    def _keys(self) -> pd.Series:
        """The metrics' names as `evaluate` has them, such as "cold/ndcg@10"."""
        group = (self.scores["items"] + "/").replace("all/", "")
        length = ("@" + self.scores["k"].astype(str)).replace("@0", "")
        return group + self.scores["metric"] + length


def paired_figures(sums: UserSums, baseline: UserSums | None) -> dict[str, float]:
    """A model's mean, and its gain over the baseline with an interval, by the delta method.

    A user's figures in different splits are not independent, so each user is one draw, of a ratio.
    """
    users = np.count_nonzero(sums.counts)
    size = sums.counts.sum()
    baseline_totals = np.full_like(sums.totals, np.nan) if baseline is None else baseline.totals
    totals = np.array([sums.totals, baseline_totals])
    means = totals.sum(1) / size
    influences = totals - means[:, None] * sums.counts  # of each user on each mean
    if sums.metric == "rmse":
        means = np.sqrt(means)
        influences /= 2 * means[:, None] + 1e-30

    gain = means[0] - means[1]
    squares = np.square(influences[0] - influences[1]).sum()
    standard_error = np.sqrt(squares * users / max(users - 1, 1)) / size
    half_width = stdtrit(users - 1, (1 + _LEVEL) / 2) * standard_error
    return {
        "mean": means[0],
        "gain": gain,
        "lower": gain - half_width,
        "upper": gain + half_width,
        "users": users,
    }


def picture_format(path: FilePath) -> str:
    suffix = Path(path).suffix.lower()
    check_choice("kind of picture", suffix, (".png", ".svg", ".pdf"))
    return suffix.removeprefix(".")
