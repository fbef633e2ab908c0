"""EASE, against the textbook formula."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from support import all_scores

import probrec as pr
from probrec.models import EASE, MF
from probrec.sparse import similarity


@pytest.mark.parametrize("transposed", [False, True])
def test_ease_equals_the_textbook_formula(small, transposed, monkeypatch):
    monkeypatch.setattr(similarity.row_blocks, "__defaults__", (200,))
    used = (small.matrix.T if transposed else small.matrix).toarray() > 0
    inverse = np.linalg.inv(used.T.astype(float) @ used + 3 * np.eye(used.shape[1]))
    fit = pr.fit(EASE(3.0), pr.Interactions.from_sparse(sp.csr_array(used)))
    np.testing.assert_allclose(
        all_scores(fit), used @ (np.eye(used.shape[1]) - inverse / np.diag(inverse)), atol=1e-4
    )


def test_dense_work_that_cannot_fit_is_refused(small, monkeypatch):
    with pytest.raises(pr.InputError, match=r"needs about 8,000\.0 GB.*Use wmf or item-knn"):
        pr.fit(EASE(), pr.Interactions.from_sparse(sp.eye_array(10**6)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(pr.InputError, match="fewer factors"):
        pr.fit(MF(), small)
