"""Training and test parts. Every row lands in exactly one, and both keep all the ids."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.data.times import instants
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share

Split = tuple[Interactions, Interactions]


def split(
    data: Interactions,
    test_size: float = 0.2,
    *,
    by: str = "random",
    seed: int = 0,
    time_format: str | None = None,
) -> Split:
    """Split rows into (train, test).

    Args:
        by: "random" sends each row to the test part with probability `test_size`. "user" sends that
            share of each user's rows, and leaves each user at least one. "item" sends all the rows of
            an item with that probability, and "pair" those of a pair. "time" sends the latest rows, and
            keeps an instant's together.
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    check_choice("split", by, ("random", "user", "item", "pair", "time"))
    check_positive("test_size", test_size)
    check_share("test_size", test_size)
    check_count("seed", seed, least=0)
    if by == "time":
        return _parts(data, _latest(instants(data.times, time_format), test_size))
    if by == "item":
        return _parts(data, (np.random.default_rng(seed).random(data.n_items) < test_size)[data.item_index])
    draws = np.random.default_rng(seed).random(len(data))
    if by == "pair":
        draws = draws[pd.factorize(data.pair_keys())[0]]
    return _parts(
        data, _share_of_each(data.user_index, draws, test_size) if by == "user" else draws >= 1 - test_size
    )


def kfold(data: Interactions, folds: int = 5, *, seed: int = 0) -> Iterator[Split]:
    """(train, test) for each fold; the test parts are of equal size and cover every row once."""
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    if folds > len(data):
        raise InputError(f"Cannot make {folds} folds of {len(data)} rows.")
    fold_of_row = np.random.default_rng(seed).permutation(len(data)) % folds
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


def _latest(times: np.ndarray, share: float) -> np.ndarray:
    distinct, sizes = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise InputError("Cannot split by time: all rows have the same time.")
    later = len(times) - np.cumsum(sizes[:-1])
    return times > distinct[np.abs(later - share * len(times)).argmin()]
