"""What the factor models share: the default number of factors, and the check that a fit has room."""

import math

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.errors import InputError, check_count
from probrec.memory import check_memory

Data = Interactions | ModelData  # what a NumPyro declaration is called with

_MAX_DEFAULT_FACTORS = 128
_MAX_FACTORS = 4096
_BYTES_PER_PAIR = 40  # in the tiles of both sides, and while they are made


def default_factors(data: Data) -> int:
    return min(math.ceil(1.25 * math.sqrt(data.effective_items)), _MAX_DEFAULT_FACTORS)


def typical_length(data: Data) -> float:
    """The geometric mean of the number of pairs a user and an item."""
    return data.n_pairs / math.sqrt(data.n_users * data.n_items)


def check_factors(factors: int | None) -> None:
    if factors is None:
        return
    check_count("factors", factors)
    if factors > _MAX_FACTORS:
        raise InputError(f"factors is limited to {_MAX_FACTORS:,}, not {factors:,}.")


def check_room(model: str, factors: int, chains: int, data: Interactions) -> None:
    """For the tiles, 3 working arrays of factors, and 5 for each chain's posterior and scorer."""
    tile_bytes = _BYTES_PER_PAIR * min(len(data), data.matrix.nnz)
    factor_bytes = 4 * factors * (data.n_users + data.n_items)
    what = f"{model} with {factors} factors and {chains} {'chain' if chains == 1 else 'chains'} on this data"
    advice = "Use fewer factors or chains, or leave out rare users and items."
    check_memory(tile_bytes + (3 + 5 * chains) * factor_bytes, what, advice)
