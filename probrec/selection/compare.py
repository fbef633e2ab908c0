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

from probrec.api.fitting import fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.data.splits import Split, given_n, kfold, split, usual_split
from probrec.errors import InputError, check_choice, check_count, note_unused
from probrec.evaluation.cases import MATRIX_ERRORS, by_user, cases_of, check_k, in_groups, why_not
from probrec.evaluation.metrics import RANKING
from probrec.files import FilePath, replacing
from probrec.inference.options import check_option_names, shows_bar
from probrec.models.engines import is_iterative
from probrec.models.poisson.variants import as_model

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
        has_no_gain = first | rows["gain"].isna()
        cells = rows["mean"].map("{:.4f}".format) + pd.Series(gains, rows.index).mask(has_no_gain, "")
        text = rows.assign(key=_keys(rows), cell=cells).pivot_table(
            "cell", "model", "key", "first", sort=False
        )
        text = text.fillna("")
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
    by: str | None = None,
    test_size: float | None = None,
    given: int | None = None,
    test_users: int | None = None,
    train_users: int | None = None,
    include_seen: bool = False,
    hide: str | None = None,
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
        given, test_users, train_users: Split as `given_n` does.
        by, test_size: As for `split`. With `folds`, `by` is as for `kfold`.
        include_seen, hide: As for `Fit.recommend`. A split by pair hides all of a user's items.
        k: One length of the lists, or several for curves.
        by_group: Score warm, rare and cold items apart too. A split by item scores its cold items alone.
        options: For `fit`, such as `chains=1`, on the models that take them. A model's own come first.
    """
    check_interactions(data)
    entries, lengths = _labelled(models), np.ravel(k).tolist()
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    check_count("The number of metrics and lengths", len(metrics) * len(lengths))
    for length in lengths:
        check_k(length)
    for name in metrics:
        check_choice("metric", name, [*RANKING, "auc", "mae", "rmse", *MATRIX_ERRORS])

    check_option_names([*options, *(name for _, own in entries.values() for name in own)], "shuffle_text")
    if (folds is not None) + (test is not None) + (given is not None) > 1 or (
        by not in (None, "random") and (test is not None or given is not None)
    ):
        raise InputError("Choose one way to split: folds, a test part, given, or by.")
    is_plain_split = folds is None and test is None and given is None
    if test_size is not None and not is_plain_split:
        note_unused("test_size= is unused with folds, a test part or given.")
    if given is None and (test_users or train_users):
        note_unused("test_users= and train_users= are unused without given.")
    if test is None and given is None:
        by = by or usual_split(data)
    taken = {name for model, _ in entries.values() for name in _taken(model, options)}
    if unused := [name for name in options if name not in taken]:
        note_unused(f"{unused[0]}= is unused, as none of these models takes it.")

    def splits(seed: int) -> Iterable[Split]:
        if folds is not None:
            return kfold(data, folds, by=by, seed=seed)
        if given is not None:
            return [given_n(data, given, test_users=test_users, train_users=train_users, seed=seed)]
        if test is not None:
            return [(data, test)]
        return [split(data, 0.2 if test_size is None else test_size, by=by, seed=seed)]

    seeds = range(seeds) if isinstance(seeds, int) else list(seeds)
    check_count("The number of seeds", len(seeds))
    sums: dict[tuple[str, str, str, int], Any] = {}  # over the splits, of what `by_user` gives
    seconds: dict[str, list[float]] = {label: [] for label in entries}
    notes: dict[str, str] = {}
    runs = ((s, parts, label) for s in seeds for parts in splits(s) for label in entries)
    for seed, (train, held), label in tqdm(runs, unit="fit", leave=False, disable=not shows_bar(progress)):
        model, own = entries[label]
        settings = {"seed": seed, "progress": False} | _taken(model, options) | own
        if settings.pop("shuffle_text", False):
            train = _shuffled(train, seed)
        train = replace(train)  # each fit pays for its own layout
        start = time.perf_counter()
        result = fit(model, train, **settings).fitted
        seconds[label].append(time.perf_counter() - start)
        notes[label] = "; ".join(result.training.notes)
        cases = cases_of(result, held, include_seen, hide or ("all" if by == "pair" else None))[1]
        groups = in_groups(result, cases) if by_group or by == "item" else {}
        applicable = [name for name in metrics if not why_not(name, result, held)]
        for group, part in (groups if by == "item" else {"all": cases} | groups).items():
            for name, length, figures in by_user(part, applicable, lengths):
                sums[label, group, name, length] = sums.get((label, group, name, length), 0) + figures
    if not sums:
        raise InputError(why_not(metrics[0], result, held) or "There is nothing to score.")
    return Comparison(pd.DataFrame(_rows(sums, seconds)).assign(notes=lambda rows: rows["model"].map(notes)))


def _taken(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Of the options for all the models, those that apply to this one."""
    if is_iterative(model):
        return options
    return {name: x for name, x in options.items() if name in ("bulk", "seed")}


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
            sums.get((next(iter(seconds)), group, metric, k), [total * np.nan])[0],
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
