"""Training and test parts. Every row lands in exactly one, and both keep all the ids."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from probrec.data.context import every_time
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share, note_unused

Split = tuple[Interactions, Interactions]  # train, test


def split(
    data: Interactions,
    test_size: float = 0.2,
    *,
    by: str | None = None,
    seed: int = 0,
    time_format: str | None = None,
) -> Split:
    """Split rows into (train, test).

    Args:
        by: "random" sends each row to the test part with probability `test_size`. "user" sends that
            share of each user's rows, and leaves each user at least one. "item" sends all the rows of
            an item with that probability, and "pair" those of a pair. "time" sends the latest rows, and
            keeps an instant's together. By default "random" or, for data with context, "pair".
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    by = by or usual_split(data)
    check_choice("split", by, ("random", "user", "item", "pair", "time"))
    check_positive("test_size", test_size)
    check_share("test_size", test_size)
    check_count("seed", seed, least=0)
    reads_times = by == "time" and data.timing is not None and data.timing.is_unread
    if time_format is not None and not reads_times:
        note_unused("time_format= is unused: this split has no times left to read.")
    if by == "time":
        return _by_time(data.with_times_read(time_format), test_size)
    in_test = _draw_test_rows(data, by, test_size, np.random.default_rng(seed))
    return _parts(data, in_test)


def usual_split(data: Interactions) -> str:
    """With context a pair recurs, and its test rows would be known from its training rows."""
    return "random" if data.context is None else "pair"


def kfold(data: Interactions, folds: int = 5, *, by: str | None = None, seed: int = 0) -> Iterator[Split]:
    """(train, test) for each fold; the test parts are of equal size and cover every row once.

    Args:
        by: "random" deals out rows, and "pair" whole pairs. By default as for `split`.
    """
    by = by or usual_split(data)
    check_choice("way to make folds", by, ("random", "pair"))
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    if by == "pair":
        units = "pairs"
        unit_of_row, _ = pd.factorize(data.pair_keys())
    else:
        units = "rows"
        unit_of_row = np.arange(len(data))
    n_units = unit_of_row.max(initial=-1) + 1
    if folds > n_units:
        raise InputError(f"Cannot make {folds} folds of {n_units} {units}.")
    fold_of_unit = np.random.default_rng(seed).permutation(n_units) % folds
    fold_of_row = fold_of_unit[unit_of_row]
    return (_parts(data, fold_of_row == fold) for fold in range(folds))


def given_n(
    data: Interactions,
    given: int,
    *,
    test_users: int | None = None,
    train_users: int | None = None,
    seed: int = 0,
) -> Split:
    """Each test user reveals `given` of their items, and the rest of their rows are the test part.

    Args:
        test_users: Drawn from those who have more items than that. By default a fifth of all users.
        train_users: So many others train with all their rows, and the remaining users are left out of both
            parts. By default all the others.
    """
    check_count("given", given)
    if test_users is not None:
        check_count("test_users", test_users)
    if train_users is not None:
        check_count("train_users", train_users)
    check_count("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    pair_of_row, pair_keys = pd.factorize(data.pair_keys())
    user_of_pair = pair_keys // data.n_items
    items_per_user = np.bincount(user_of_pair, minlength=data.n_users)

    users = rng.permutation(np.flatnonzero(items_per_user))
    eligible = users[items_per_user[users] > given]
    test_users = test_users or max(1, len(users) // 5)
    tested = eligible[:test_users]
    others = users[~np.isin(users, tested)]
    if len(tested) < test_users or len(others) < (train_users or 0):
        raise InputError(
            f"Cannot draw {test_users:,} test users with more than {given} items, and {train_users or 0:,} "
            f"more to train on: there are {len(eligible):,} such, of {len(users):,}."
        )

    pair_ranks = _ranks_within_user(user_of_pair, rng.random(len(pair_keys)))
    is_revealed = pair_ranks[pair_of_row] < given
    of_test_user = np.isin(data.user_index, tested)
    of_train_user = np.isin(data.user_index, others[:train_users])
    train = data.select(of_train_user | (of_test_user & is_revealed))
    test = data.select(of_test_user & ~is_revealed)
    return train, test


def _parts(data: Interactions, in_test: np.ndarray) -> Split:
    return data.select(~in_test), data.select(in_test)


def _draw_test_rows(data: Interactions, by: str, test_size: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of the test rows."""
    if by == "item":
        is_test_item = rng.random(data.n_items) < test_size
        return is_test_item[data.item_index]
    draws = rng.random(len(data))
    if by == "user":
        rows_per_user = np.bincount(data.user_index)
        rounded_share = np.floor(test_size * rows_per_user + 0.5)
        tests_per_user = np.minimum(rounded_share, rows_per_user - 1)
        return _ranks_within_user(data.user_index, draws) < tests_per_user[data.user_index]
    if by == "pair":
        pair_of_row, _ = pd.factorize(data.pair_keys())
        draws = draws[pair_of_row]
    return draws >= 1 - test_size


def _ranks_within_user(user_index: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The rank of each draw among those of its user, from 0."""
    order = np.lexsort((draws, user_index))
    sizes = np.bincount(user_index)
    starts = np.cumsum(sizes) - sizes
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.repeat(starts, sizes)
    return ranks


def _by_time(data: Interactions, test_size: float) -> Split:
    """The training part is the log as it stood at the cut, so a later return takes nothing from it."""
    times = every_time(data.timing).cells
    cut = _last_training_time(times, test_size)
    train, test = _parts(data, (times > cut).to_numpy())
    if data.source is None:
        return train, test

    is_later = (every_time(data.source.timing).cells > cut).to_numpy()
    train = Interactions.from_log(data.source.select(~is_later), data.reading, (data.users, data.items))
    train = replace(
        train,
        titles=data.titles,
        features=data.features,
        attributes=data.attributes,
        like_threshold=data.like_threshold,
        text=data.text,
    )
    test = replace(test, source=data.source.select(is_later))
    return train, test


def _last_training_time(times: pd.Series, test_size: float) -> pd.Timestamp | float:
    """The instant after which the share of the rows is nearest to `test_size`."""
    rows_per_instant = times.value_counts(sort=False).sort_index()
    if len(rows_per_instant) < 2:
        raise InputError("Cannot split by time: all rows have the same time.")
    rows_after = len(times) - rows_per_instant.cumsum().iloc[:-1]
    return (rows_after - test_size * len(times)).abs().idxmin()
