"""The part of the training rows that is held out to choose settings by."""

from dataclasses import replace

from probrec.data.interactions import Interactions
from probrec.data.splits import Split, split
from probrec.errors import InputError

_SHARE = 0.15
_SEED_OFFSET = 1_000_003  # so that the draws are unlike those of the caller's own split


def split_rows(data: Interactions, seed: int = 0) -> Split:
    return split(data, _SHARE, by="random", seed=seed + _SEED_OFFSET)


def split_pairs(data: Interactions, seed: int) -> Split:
    """Of whole pairs, whose rows keep their times."""
    return split(data, _SHARE, by="pair", seed=seed + _SEED_OFFSET)


def validation_parts(data: Interactions, seed: int) -> Split:
    """Of whole pairs, so that no pair is in both."""
    pairs = Interactions.from_sparse(
        data.matrix, users=data.users.ids, items=data.items.ids, feedback=data.feedback
    )
    pairs = replace(
        pairs,
        titles=data.titles,
        features=data.features,
        attributes=data.attributes,
        arrays=data.arrays,
        like_threshold=data.like_threshold,
        reading=data.reading,
    )
    train, validation = split_rows(pairs, seed)
    if not (train.likings().total and len(validation)):
        raise InputError(f"{len(pairs)} pairs are too few to hold some out for validation.")
    return train, validation
