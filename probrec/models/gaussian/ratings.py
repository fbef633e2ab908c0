"""Standardised ratings on the device, for the hand-written engines."""

import scipy.sparse as sp

from probrec.models.gaussian.scale import Scale
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import with_data


def standard_ratings(matrix: sp.csr_array, centred: bool) -> tuple[SparseCounts, Scale]:
    scale = Scale.of(matrix.data, centred)
    standard = with_data(matrix, scale.standard(matrix.data))
    return SparseCounts.from_scipy(standard), scale
