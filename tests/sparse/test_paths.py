"""Sums over a bipartite graph's paths, against an enumeration of them."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

from probrec.sparse.paths import Paths

EDGES = np.random.default_rng(3).random((4, 5)) * (np.random.default_rng(4).random((4, 5)) < 0.6)


def enumerated(edges, length):
    sizes = [edges.shape[step % 2] for step in range(length + 1)]
    sums = np.zeros((sizes[0], sizes[-1]))
    for path in product(*map(range, sizes)):
        steps = [(edges.T if n % 2 else edges)[path[n], path[n + 1]] for n in range(length)]
        sums[path[0], path[-1]] += np.prod(steps)
    return sums


@pytest.mark.parametrize("length", [2, 3, 4, 5])
@pytest.mark.parametrize("damping", [None, 0.3])
def test_path_sums_equal_an_enumeration(length, damping):
    lengths = range(2 + length % 2, length + 1, 2) if damping else [length]
    expected = sum((damping or 1) ** n * enumerated(EDGES, one) for n, one in enumerate(lengths))
    found = Paths(sp.csr_array(EDGES)).sums(np.array([2, 0]), length, damping)
    np.testing.assert_allclose(sp.csr_array(found).toarray(), expected[[2, 0]])
