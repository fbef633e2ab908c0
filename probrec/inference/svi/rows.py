"""Which axis of a site runs over the users or the items. That follows from plates and uses, never sizes."""

from collections.abc import Mapping
from typing import NamedTuple

from probrec.inference.svi.dependence import Dependence
from probrec.inference.svi.guide import Site
from probrec.inference.svi.terms import Term


class RowAxis(NamedTuple):
    side: str  # "user", "item", or "link" for the weights of an extra rate
    axis: int


_SIDE_OF_ARGUMENT = {"user_factors": "user", "item_factors": "item", "extra_weights": "link"}


def find_row_axes(
    sites: Mapping[str, Site],
    terms: Mapping[str, Term],
    likelihood_sites: list[str],
    user_plates: set[str],
    sizes: Mapping[str, int],
) -> dict[str, RowAxis]:
    """`likelihood_sites` observe users × items. `sizes` is by side, and only tells a slice from the whole."""
    found: dict[str, RowAxis] = {}

    def follow(argument: Dependence, axis_from_end: int, side: str) -> None:
        for name, use in argument.uses.items():
            site_axis = use.axes[axis_from_end].site_axis if len(use.axes) >= -axis_from_end else None
            if site_axis is not None and sites[name].shape[site_axis] == sizes[side]:
                found.setdefault(name, RowAxis(side, site_axis))

    for observed in likelihood_sites:
        for name, argument in terms[observed].arguments.items():
            side = _SIDE_OF_ARGUMENT.get(name)
            if side is not None:
                follow(argument, -1 if side == "link" else -2, side)

    # A prior's arguments broadcast against its site, so their rows are its rows.
    for name in reversed(list(sites)):
        if name in found:
            for argument in terms[name].arguments.values():
                follow(argument, found[name].axis - len(sites[name].shape), found[name].side)

    side_of_plate = dict.fromkeys(user_plates, "user")
    for name, (side, row_axis) in found.items():
        side_of_plate |= {plate: side for plate, axis in sites[name].plates.items() if axis == row_axis}
    for name, site in sites.items():
        for plate, axis in site.plates.items():
            if plate in side_of_plate:
                found.setdefault(name, RowAxis(side_of_plate[plate], axis))
    return {name: found[name] for name in sites if name in found}
