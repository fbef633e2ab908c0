import numpy as np
import pytest
import scipy.sparse as sp

from probrec.sparse.counts import SparseCounts, dropout_scale


def test_duplicate_entries_are_added_up():
    matrix = sp.csr_array(([1.0, 2.0, 4.0], [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    counts = SparseCounts.from_scipy(matrix)
    np.testing.assert_array_equal(counts.to_scipy().toarray(), [[0, 3], [4, 0]])
    np.testing.assert_allclose(counts.log_factorials, np.log([6, 24]), rtol=1e-6)


def test_dropout_keeps_its_share_afresh_each_time():
    users, items = np.ogrid[:300, :300]
    first = np.asarray(dropout_scale(users, items, 0.3, np.uint32(1)))
    second = np.asarray(dropout_scale(users, items, 0.3, np.uint32(2)))
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.3 * 0.3, abs=0.005)
    dropped_by_user = (first == 0).mean(1)
    assert dropped_by_user.std() == pytest.approx(np.sqrt(0.3 * 0.7 / 300), rel=0.15)
