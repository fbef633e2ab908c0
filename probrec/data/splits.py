"""Training and test parts. Every row lands in exactly one, and both keep all the ids."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from probrec.data.context import every_time
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share, note_unused

Split = tuple[Interactions, Interactions]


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
    if time_format is not None and not (by == "time" and data.timing and data.timing.is_unread):
        note_unused("time_format= is unused: this split has no times left to read.")
    if by == "time":
        return _by_time(data.with_times_read(time_format), test_size)
    if by == "item":
        return _parts(data, (np.random.default_rng(seed).random(data.n_items) < test_size)[data.item_index])
    draws = np.random.default_rng(seed).random(len(data))
    if by == "pair":
        draws = draws[pd.factorize(data.pair_keys())[0]]
    return _parts(
        data, _share_of_each(data.user_index, draws, test_size) if by == "user" else draws >= 1 - test_size
    )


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
    units = pd.factorize(data.pair_keys())[0] if by == "pair" else np.arange(len(data))
    if folds > (count := units.max(initial=-1) + 1):
        raise InputError(f"Cannot make {folds} folds of {count} {'pairs' if by == 'pair' else 'rows'}.")
    fold_of_row = (np.random.default_rng(seed).permutation(count) % folds)[units]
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
    for name, count in (("given", given), ("test_users", test_users), ("train_users", train_users)):
        check_count(name, 1 if count is None and name != "given" else count)
    check_count("seed", seed, least=0)
    rng, (pair_of_row, pairs) = np.random.default_rng(seed), pd.factorize(data.pair_keys())
    owners = pairs // data.n_items
    sizes = np.bincount(owners, minlength=data.n_users)
    order = rng.permutation(np.flatnonzero(sizes))
    test_users = test_users or max(1, len(order) // 5)
    tested = order[sizes[order] > given][:test_users]
    others = order[~np.isin(order, tested)]
    if len(tested) < test_users or len(others) < (train_users or 0):
        raise InputError(
            f"Cannot draw {test_users:,} test users with more than {given} items, and {train_users or 0:,} "
            f"more to train on: there are {np.count_nonzero(sizes > given):,} such, of {len(order):,}."
        )
    is_tested = np.isin(data.user_index, tested)
    in_test = is_tested & (_ranks(owners, rng.random(len(pairs))) >= given)[pair_of_row]
    in_train = (is_tested & ~in_test) | np.isin(data.user_index, others[:train_users])
    return data.select(in_train), data.select(in_test)


def _parts(data: Interactions, in_test: np.ndarray) -> Split:
    return data.select(~in_test), data.select(in_test)


def _share_of_each(user_index: np.ndarray, draws: np.ndarray, share: float) -> np.ndarray:
    sizes = np.bincount(user_index)
    return _ranks(user_index, draws) < np.minimum(np.floor(share * sizes + 0.5), sizes - 1)[user_index]


def _ranks(user_index: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Of each draw among its user's."""
    sizes = np.bincount(user_index)
    order = np.lexsort((draws, user_index))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank


def _by_time(data: Interactions, share: float) -> Split:
    """The training part is the log as it stood at the cut, so a later return takes nothing from it."""
    times = every_time(data.timing).cells
    sizes = times.value_counts(sort=False).sort_index()
    if len(sizes) < 2:
        raise InputError("Cannot split by time: all rows have the same time.")
    later = len(times) - sizes.cumsum().iloc[:-1]
    last = (later - share * len(times)).abs().idxmin()
    train, test = _parts(data, (times > last).to_numpy())
    if data.source is None:
        return train, test
    is_later = (every_time(data.source.timing).cells > last).to_numpy()
    rows = Interactions.from_log(data.source.select(~is_later), data.reading, (data.users, data.items))
    side = {
        name: getattr(data, name) for name in ("titles", "features", "attributes", "like_threshold", "text")
    }
    return replace(rows, **side), replace(test, source=data.source.select(is_later))
