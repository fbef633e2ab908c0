"""The counts, joined with the other matrices whose factorizations share the users' or the items' sites.

A start from this matrix gives all of them one set of factors. With the items' words, it is a topic model's.
"""

from typing import NamedTuple

import scipy.sparse as sp

from probrec.distributions.base import ARGUMENTS
from probrec.inference.sharding import whole_matrix
from probrec.inference.svi.analysis import ModelAnalysis


class Argument(NamedTuple):
    site: str  # that observes a factorization
    name: str  # one of `ARGUMENTS`


class Place(NamedTuple):
    """Where an argument's rows are among the joint matrix's rows, or else among its columns."""

    is_left: bool
    rows: slice
    share: float = 1.0  # of the counts, for the users of one period


class JointMatrix:
    def __init__(self, analysis: ModelAnalysis) -> None:
        self._analysis = analysis
        self.places: dict[Argument, Place] = {}
        self.below: list[sp.csr_array] = []  # each has a column for each item
        self.beside: list[sp.csr_array] = []  # each has a row for each user
        self.side_width: int | None = None  # the number of factors of those

        users = Place(True, slice(0, analysis.data.n_users))
        items = Place(False, slice(0, analysis.data.n_items))
        of_pairs = dict.fromkeys([analysis.structure.observed, *analysis.period_sites])
        for site in of_pairs:
            share = 1 / len(analysis.period_sites) if site in analysis.period_sites else 1.0
            self.places[Argument(site, "user_factors")] = users._replace(share=share)
            self.places[Argument(site, "item_factors")] = items
        for site in analysis.factorizations:
            if site not in of_pairs:
                self._join(site, users, items)

    @property
    def has_other_matrices(self) -> bool:
        return self.side_width is not None

    def counts(self) -> sp.csr_array:
        return whole_matrix(self._analysis.rows)

    def around(self, counts: sp.csr_array) -> sp.csr_array:
        """The joint matrix, with these values in the counts' place."""
        if not self.has_other_matrices:
            return counts
        blocks = [[counts, *self.beside], *([part] + [None] * len(self.beside) for part in self.below)]
        return sp.block_array(blocks, format="csr")

    def _join(self, site: str, users: Place, items: Place) -> None:
        analysis = self._analysis
        observed = analysis.factorizations[site]
        if self.side_width not in (None, observed.width) or observed.width > analysis.main.width:
            return
        for position, shared in enumerate(ARGUMENTS):
            side = self._shared_side(Argument(site, shared))
            n_owners = analysis.data.n_users if side == "user" else analysis.data.n_items
            if side is None or observed.counts.shape[position] != n_owners:
                continue
            by_owner = observed.counts.to_scipy()
            by_owner = by_owner.T.tocsr() if position else by_owner
            if side == "item":
                first = users.rows.stop + sum(part.shape[0] for part in self.below)
                self.below.append(by_owner.T.tocsr())
            else:
                first = items.rows.stop + sum(part.shape[1] for part in self.beside)
                self.beside.append(by_owner)
            self.places[Argument(site, shared)] = users if side == "user" else items
            other = Place(side == "item", slice(first, first + by_owner.shape[1]))
            self.places[Argument(site, ARGUMENTS[1 - position])] = other
            self.side_width = observed.width
            return

    def _shared_side(self, argument: Argument) -> str | None:
        """The side, if this argument's rows are those of a site of the users or the items."""
        analysis = self._analysis
        for site, use in analysis.terms[argument.site].arguments[argument.name].uses.items():
            side, axis = analysis.row_axes.get(site, (None, None))
            has_factors = len(analysis.sites[site].shape) > 1
            if side in ("user", "item") and axis == use.axes[0].site_axis and has_factors:
                return side
        return None
