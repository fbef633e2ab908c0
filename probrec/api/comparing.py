"""`compare`: several models on the same splits, with paired intervals over users."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from tqdm import tqdm

from probrec.api.evaluating import check_k
from probrec.api.fitting import as_model, fit, shows_bar
from probrec.api.result import Fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.data.splits import Split, kfold, split
from probrec.errors import InputError, check_choice, check_count
from probrec.evaluation import protocol
from probrec.evaluation.metrics import RANKING
from probrec.files import FilePath, replacing

USUAL_METRICS = ("ndcg", "precision", "recall")
_LEVEL = 0.95


@dataclass(frozen=True)
class Comparison:
    """`scores` has a row for each model and metric: its mean, and its gain over the first model."""

    scores: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """Models × metrics, and the seconds of one fit."""
        by_model = self.scores.groupby("model", sort=False)
        means = self.scores.assign(key=_keys(self.scores)).pivot_table("mean", "model", "key", sort=False)
        return means.rename_axis(columns=None).assign(seconds=by_model["seconds"].first())

    def plot(self, path: FilePath | None = None) -> Any:
        """A matplotlib figure, which is also written if a path ending in .png, .svg or .pdf is given."""
        from probrec.diagnostics.plots import comparison

        figure = comparison(self.scores)
        if path is not None:
            with replacing(path) as stream:
                figure.savefig(stream, format=picture_format(path), dpi=150)
        return figure

    def __repr__(self) -> str:
        rows, first = self.scores, self.scores["model"] == self.scores["model"].iloc[0]
        gains = [
            f" ({gain:+.4f} ± {gain - low:.4f})"
            for gain, low in zip(rows["gain"], rows["lower"], strict=True)
        ]
        cells = rows["mean"].map("{:.4f}".format) + pd.Series(gains, rows.index).mask(first, "")
        text = rows.assign(key=_keys(rows), cell=cells).pivot_table(
            "cell", "model", "key", "first", sort=False
        )
        text["seconds"] = self.table["seconds"].round(1)
        legend = f"In brackets: the gain over the first model, with its {_LEVEL:.0%} interval over users."
        return f"{text.rename_axis(index=None, columns=None).to_string()}\n{legend}"


def compare(
    models: Mapping[str, Any] | Iterable[Any],
    data: Interactions,
    test: Interactions | None = None,
    *,
    folds: int | None = None,
    seeds: int | Sequence[int] = 1,
    by: str = "random",
    test_size: float = 0.2,
    k: int | Sequence[int] = 10,
    metrics: Sequence[str] = USUAL_METRICS,
    by_group: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Comparison:
    """Fit each model to each split, and score its lists.

    Args:
        models: Models, or a mapping from labels to them. An entry may be (model, options for `fit`), where
            `shuffle_text=True` deals the items' text out at random, as a control.
        test: Held-out rows. Without them `data` is split: into `folds`, or once for each seed.
        seeds: Seeds, or how many to take from 0 up. Each seeds a split and its fits.
        k: One length of the lists, or several for curves.
        by_group: Score warm, rare and cold items apart too. A split by item scores its cold items alone.
        options: For `fit`, such as `chains=1`. A model's own options come first.
    """
    check_interactions(data)
    entries, lengths = _labelled(models), np.ravel(k).tolist()
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    check_count("The number of metrics and lengths", len(metrics) * len(lengths))
    for length in lengths:
        check_k(length)
    for name in metrics:
        check_choice("metric", name, [*RANKING, "auc", "mae", "rmse"])

    sums: dict[tuple[str, str, str, int], Any] = {}  # over the splits, of what `_by_user` gives
    seconds: dict[str, list[float]] = {label: [] for label in entries}
    runs = (
        (s, parts, label)
        for s, parts in _splits(data, test, folds, seeds, by, test_size)
        for label in entries
    )
    for seed, (train, held), label in tqdm(runs, unit="fit", leave=False, disable=not shows_bar(progress)):
        model, own = entries[label]
        settings = {"seed": seed, "progress": False} | (options if model.is_iterative else {}) | own
        if settings.pop("shuffle_text", False):
            train = _shuffled(train, seed)
        train = replace(train)  # each fit pays for its own layout
        start = time.perf_counter()
        result = fit(model, train, **settings)
        seconds[label].append(time.perf_counter() - start)
        whole = protocol.HeldOut.align(
            held.read_as(result.training.feedback), result.users, result.items, result.seen
        )
        groups = whole.by_group(result.observed) if by_group or by == "item" else {}
        for group, part in (groups if by == "item" else {"all": whole} | groups).items():
            for name, length, figures in _by_user(result, part, metrics, lengths):
                sums[label, group, name, length] = sums.get((label, group, name, length), 0) + figures
    return Comparison(pd.DataFrame(_rows(sums, seconds)))


def _by_user(
    result: Fit, part: protocol.HeldOut, metrics: list[str], lengths: list[int]
) -> Iterator[tuple[str, int, np.ndarray]]:
    """For each metric and length (0 if it has none): each user's sum of figures, and their number."""

    def tally(users: Any, figures: Any) -> np.ndarray:
        return np.array([np.bincount(users, x, len(result.users)) for x in (figures, None)], float)

    if RANKING.keys() & metrics:
        hits = protocol.list_hits(result.device_scorer, part, max(lengths))[1]
    for name in metrics:
        if name in RANKING:
            for k in lengths:
                yield name, k, tally(part.users, RANKING[name](hits[:, :k], part.relevant[part.users]))
        elif name == "auc":
            yield name, 0, tally(*protocol.user_aucs(result.device_scorer, part))
        else:
            pairs = part.values.tocoo()
            kept = slice(None) if part.allowed is None else part.allowed[pairs.col]
            errors = np.abs(result.scorer.predict(pairs.row[kept], pairs.col[kept]) - pairs.data[kept])
            yield name, 0, tally(pairs.row[kept], errors ** (2 if name == "rmse" else 1))


def picture_format(path: FilePath) -> str:
    check_choice("kind of picture", suffix := Path(path).suffix.lower(), (".png", ".svg", ".pdf"))
    return suffix[1:]


def _keys(scores: pd.DataFrame) -> pd.Series:
    """As `evaluate` has them."""
    return (
        (scores["items"] + "/").replace("all/", "")
        + scores["metric"]
        + ("@" + scores["k"].astype(str)).replace("@0", "")
    )


def _labelled(models: Mapping[str, Any] | Iterable[Any]) -> dict[str, tuple[Any, dict[str, Any]]]:
    entries: dict[str, tuple[Any, dict[str, Any]]] = {}
    for label, entry in models.items() if isinstance(models, Mapping) else ((None, m) for m in models):
        model, options = entry if isinstance(entry, tuple) else (entry, {})
        model = as_model(model)
        label = label or model.settings().get("function", model.name)
        entries[f"{label} {len(entries) + 1}" if label in entries else str(label)] = model, dict(options)
    check_count("The number of models", len(entries))
    return entries


def _splits(
    data: Interactions, test: Interactions | None, folds: int | None, seeds: Any, by: str, test_size: float
) -> Iterator[tuple[int, Split]]:
    if folds is not None and (test is not None or by != "random"):
        raise InputError("Folds are cut at random from the data, so they take no test part or other split.")
    seeds = range(seeds) if isinstance(seeds, int) else list(seeds)
    check_count("The number of seeds", len(seeds))
    for seed in seeds:
        if folds is not None:
            yield from ((seed, parts) for parts in kfold(data, folds, seed=seed))
        else:
            yield seed, split(data, test_size, by=by, seed=seed) if test is None else (data, test)


def _shuffled(data: Interactions, seed: int) -> Interactions:
    if data.titles is None:
        raise InputError("There is no item text to shuffle.")
    return replace(data, titles=data.titles.sample(frac=1, random_state=seed).set_axis(data.titles.index))


def _rows(
    sums: dict[tuple[str, str, str, int], np.ndarray], seconds: dict[str, list[float]]
) -> Iterator[dict[str, Any]]:
    """A user's scores in different splits are not independent, so each user is one draw, of a ratio."""
    for (label, group, metric, k), (total, count) in sums.items():
        baseline, size, users = (
            sums[next(iter(seconds)), group, metric, k][0],
            count.sum(),
            np.count_nonzero(count),
        )
        means = np.array([total.sum(), baseline.sum()]) / size
        pulls = np.array([total, baseline]) - means[:, None] * count  # of each user on each mean
        if metric == "rmse":
            means = np.sqrt(means)
            pulls /= 2 * means[:, None] + 1e-30
        error = np.sqrt(np.square(pulls[0] - pulls[1]).sum() * users / max(users - 1, 1)) / size
        gain, reach = means[0] - means[1], stats.t.ppf((1 + _LEVEL) / 2, users - 1) * error
        figures = {
            "mean": means[0],
            "gain": gain,
            "lower": gain - reach,
            "upper": gain + reach,
            "users": users,
        }
        yield {
            "model": label,
            "items": group,
            "metric": metric,
            "k": k,
            **figures,
            "seconds": np.mean(seconds[label]),
        }
