"""How a NumPyro model asks for side data. `Interactions` and `ModelData` answer alike."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias, cast

from probrec.errors import InputError, check_choice, check_count

if TYPE_CHECKING:
    import jax

    from probrec.sparse.counts import SparseCounts
    from probrec.sparse.extra_rate import SparseRate
    from probrec.sparse.pairs import Unused

    Array: TypeAlias = jax.Array | SparseCounts
    SideValue: TypeAlias = Array | list[SparseCounts] | SparseRate | Unused

MAX_PERIODS = 1000

Side = Literal["user", "item"]


class Request(NamedTuple):
    kind: str  # "user" or "item" for an array, or else "periods", "sparse rate" or "unused"
    name: str = ""


class ReadsSideData:
    def side_value(self, request: Request) -> SideValue:
        raise NotImplementedError

    @property
    def available_arrays(self) -> tuple[Request, ...]:
        raise NotImplementedError

    @property
    def user_arrays(self) -> Mapping[str, Array]:
        """Arrays with a row for each user: those of `with_arrays`, and any "attributes" and "times"."""
        return _Arrays(self, "user")

    @property
    def item_arrays(self) -> Mapping[str, Array]:
        """Arrays with a row for each item: those of `with_arrays`, and any "features" and "words"."""
        return _Arrays(self, "item")

    def periods(self, n: int) -> list[SparseCounts]:
        """The counts of each of `n` equal spans of time, earliest first. They add up to `counts`."""
        check_count("The number of periods", n)
        if n > MAX_PERIODS:
            raise InputError(f"The periods are limited to {MAX_PERIODS:,}, not {n:,}.")
        return cast("list[SparseCounts]", self.side_value(Request("periods", str(n))))

    def sparse_rate(self, name: str) -> SparseRate:
        """For `extra=` of `PoissonFactorization`, from a sparse array of the users.

        Users × users gives a link for each entry, which adds that other user's counts. Users × items gives
        a link for each user, which adds their own row.
        """
        _check_name(self.user_arrays, "user", name)
        return cast("SparseRate", self.side_value(Request("sparse rate", name)))

    @property
    def unused(self) -> Unused:
        """The items that each user has not used, to draw negatives from."""
        return cast("Unused", self.side_value(Request("unused")))


class _Arrays(Mapping[str, "Array"]):
    """Each array is made when it is first read, so a fit knows which ones its model uses."""

    def __init__(self, data: ReadsSideData, side: Side) -> None:
        self._data = data
        self._side = side
        self._names = [request.name for request in data.available_arrays if request.kind == side]

    def __getitem__(self, name: str) -> Array:
        _check_name(self, self._side, name)
        return cast("Array", self._data.side_value(Request(self._side, name)))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Arrays({', '.join(self._names)})"


def _check_name(arrays: Mapping[str, Array], side: Side, name: str) -> None:
    if not arrays:
        raise InputError(
            f"The data has no {side} array {name!r}. Give it with data.with_arrays({side}s=...)."
        )
    check_choice(f"{side} array", name, list(arrays))
