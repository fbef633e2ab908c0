"""Finding each row's nearest neighbours. The rows are users or items."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.sparse.csr import as_ones, row_means
from probrec.sparse.similarity import OverlapCosines, Similarities, nearest, overlap_blocks

_PRIOR_RATINGS = np.float32(2)  # a profile counts the row's own mean as this many ratings under each label


class Neighbourhood(NamedTuple):
    neighbours: int
    similarity: str
    shrinkage: float

    def overridden_by(
        self, neighbours: int | None, similarity: str | None, shrinkage: float | None
    ) -> "Neighbourhood":
        """The settings that are given, and these for the others."""
        return Neighbourhood(
            neighbours=neighbours or self.neighbours,
            similarity=similarity or self.similarity,
            shrinkage=self.shrinkage if shrinkage is None else shrinkage,
        )


FOR_LISTS = Neighbourhood(neighbours=100, similarity="cosine", shrinkage=0.0)
FOR_LISTS_BY_PROFILE = FOR_LISTS._replace(similarity="pearson")
FOR_RATINGS = Neighbourhood(neighbours=40, similarity="pearson", shrinkage=25.0)


def neighbour_weights(rows: sp.csr_array, neighbourhood: Neighbourhood) -> sp.csr_array:
    """Rows × rows: each row's similarity to its nearest neighbours."""
    count, similarity, shrinkage = neighbourhood
    if similarity == "cosine":
        cosines = OverlapCosines(rows, shrinkage)
        return nearest(lambda block: cosines(rows[block]), overlap_blocks(rows), count)
    similarities = Similarities(rows, similarity, shrinkage)
    return nearest(similarities, similarities.blocks(), count)


def label_profiles(ratings: sp.csr_array, labels: sp.csr_array) -> sp.csr_array:
    """Rows × labels: a row's mean rating of the columns with that label, shrunk toward its overall mean.

    `labels` is columns × labels. A row has no entry for a label whose columns it has not rated.
    """
    counts = (as_ones(ratings) @ labels).toarray()
    sums = (ratings @ labels).toarray()
    means = (sums + _PRIOR_RATINGS * row_means(ratings)[:, None]) / (counts + _PRIOR_RATINGS)
    return sp.csr_array((means[counts > 0], counts.nonzero()), counts.shape)
