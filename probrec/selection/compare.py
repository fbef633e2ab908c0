"""`compare`: several models on the same splits, with paired intervals over users."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from probrec.data.interactions import Interactions, check_interactions
from probrec.data.splits import Split, given_n, kfold, split, usual_split
from probrec.errors import InputError, check_choice, check_count, note_unused
from probrec.evaluation.cases import (
    ERROR_METRICS,
    MATRIX_ERRORS,
    UserSums,
    by_user,
    cases_of,
    check_k,
    in_groups,
    why_not,
)
from probrec.evaluation.metrics import RANKING
from probrec.inference.options import FitOptions, check_option_names, shows_bar
from probrec.models.base import Model
from probrec.models.declared.variants import ModelLike, as_model
from probrec.models.engines import is_iterative
from probrec.models.training import train
from probrec.selection.comparison import Comparison, paired_figures
from probrec.serving.fitted import Fitted
from probrec.serving.training import Settings

DEFAULT_METRICS = ("ndcg", "precision", "recall")
_METRICS = (*RANKING, "auc", *ERROR_METRICS, *MATRIX_ERRORS)  # those that are a figure for each user
_OPTIONS_OF_EVERY_MODEL = ("bulk", "seed")

Entry = ModelLike | tuple[ModelLike, Settings]


class _Contender(NamedTuple):
    model: Model
    options: Settings  # of `fit`, and perhaps "shuffle_text"


class _Key(NamedTuple):
    """A row of the comparison."""

    model: str
    items: str  # "all", "warm", "rare" or "cold"
    metric: str
    k: int


def compare(
    models: Mapping[str, Entry] | Iterable[Entry],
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
    metrics: Sequence[str] = DEFAULT_METRICS,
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
    contenders = _contenders(models, options)
    lengths = np.ravel(k).tolist()
    metrics = _checked_metrics(metrics, lengths)
    splitting = _Splitting(test, folds, by, test_size, given, test_users, train_users).checked(data)
    seeds = range(seeds) if isinstance(seeds, int) else list(seeds)
    check_count("The number of seeds", len(seeds))
    if splitting.by == "pair":
        hide = hide or "all"

    sums: dict[_Key, UserSums] = {}  # over the splits
    seconds: dict[str, list[float]] = {label: [] for label in contenders}
    notes: dict[str, str] = {}
    runs = (
        (seed, parts, label) for seed in seeds for parts in splitting.of(data, seed) for label in contenders
    )
    for seed, (training_rows, test_rows), label in tqdm(
        runs, unit="fit", leave=False, disable=not shows_bar(progress)
    ):
        fitted, fit_seconds = _timed_fit(contenders[label], training_rows, seed)
        seconds[label].append(fit_seconds)
        notes[label] = "; ".join(fitted.training.notes)

        cases = cases_of(fitted, test_rows, include_seen, hide).by_situation
        groups = {} if splitting.by == "item" else {"all": cases}
        if by_group or splitting.by == "item":
            groups |= in_groups(fitted, cases)
        applicable = [metric for metric in metrics if not why_not(metric, fitted, test_rows)]
        for group, part in groups.items():
            for found in by_user(part, applicable, lengths):
                key = _Key(label, group, found.metric, found.k)
                sums[key] = _added(sums[key], found) if key in sums else found

    if not sums:
        raise InputError(why_not(metrics[0], fitted, test_rows) or "There is nothing to score.")
    first_label = next(iter(contenders))
    rows = [
        {
            **key._asdict(),
            **paired_figures(found, sums.get(key._replace(model=first_label))),
            "seconds": np.mean(seconds[key.model]),
            "notes": notes[key.model],
        }
        for key, found in sums.items()
    ]
    return Comparison(pd.DataFrame(rows))


@dataclass(frozen=True)
class _Splitting:
    """The arguments of `compare` that say how to split."""

    test: Interactions | None
    folds: int | None
    by: str | None
    test_size: float | None
    given: int | None
    test_users: int | None
    train_users: int | None

    def checked(self, data: Interactions) -> "_Splitting":
        """With the default of `by` filled in."""
        ways = [way for way in (self.folds, self.test, self.given) if way is not None]
        takes_by = self.test is None and self.given is None
        if len(ways) > 1 or (self.by not in (None, "random") and not takes_by):
            raise InputError("Choose one way to split: folds, a test part, given, or by.")
        if self.test_size is not None and ways:
            note_unused("test_size= is unused with folds, a test part or given.")
        if self.given is None and (self.test_users or self.train_users):
            note_unused("test_users= and train_users= are unused without given.")
        return replace(self, by=self.by or usual_split(data)) if takes_by else self

    def of(self, data: Interactions, seed: int) -> Iterable[Split]:
        if self.folds is not None:
            return kfold(data, self.folds, by=self.by, seed=seed)
        if self.given is not None:
            return [
                given_n(data, self.given, test_users=self.test_users, train_users=self.train_users, seed=seed)
            ]
        if self.test is not None:
            return [(data, self.test)]
        test_size = 0.2 if self.test_size is None else self.test_size
        return [split(data, test_size, by=self.by, seed=seed)]


def _contenders(models: Mapping[str, Entry] | Iterable[Entry], shared: Settings) -> dict[str, _Contender]:
    """By label. Each has those of the `shared` options that apply to it, and then its own."""
    labelled = models.items() if isinstance(models, Mapping) else [("", entry) for entry in models]
    check_option_names(shared, "shuffle_text")
    contenders: dict[str, _Contender] = {}
    unused = list(shared)
    for label, entry in labelled:
        given, own = entry if isinstance(entry, tuple) else (entry, {})
        check_option_names(own, "shuffle_text")
        model = as_model(given)
        taken = [name for name in shared if is_iterative(model) or name in _OPTIONS_OF_EVERY_MODEL]
        unused = [name for name in unused if name not in taken]
        label = str(label or model.settings().get("function", model.name))
        if label in contenders:
            label += f" {len(contenders) + 1}"
        contenders[label] = _Contender(model, {name: shared[name] for name in taken} | dict(own))
    check_count("The number of models", len(contenders))
    if unused:
        note_unused(f"{unused[0]}= is unused, as none of these models takes it.")
    return contenders


def _checked_metrics(metrics: Sequence[str], lengths: list[int]) -> list[str]:
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    check_count("The number of metrics and lengths", len(names) * len(lengths))
    for length in lengths:
        check_k(length)
    for name in names:
        check_choice("metric", name, _METRICS)
    return names


def _timed_fit(contender: _Contender, rows: Interactions, seed: int) -> tuple[Fitted, float]:
    options: Settings = {"seed": seed, "progress": False, **contender.options}
    if options.pop("shuffle_text", False):
        rows = _with_shuffled_text(rows, seed)
    rows = replace(rows)  # without what is cached, so that each fit pays for its own layout
    start = time.perf_counter()
    fitted = train(contender.model, rows, FitOptions(**options)).fitted
    return fitted, time.perf_counter() - start


def _with_shuffled_text(data: Interactions, seed: int) -> Interactions:
    if data.titles is None:
        raise InputError("There is no item text to shuffle.")
    shuffled = data.titles.sample(frac=1, random_state=seed)
    return replace(data, titles=shuffled.set_axis(data.titles.index))


def _added(first: UserSums, second: UserSums) -> UserSums:
    return first._replace(totals=first.totals + second.totals, counts=first.counts + second.counts)
