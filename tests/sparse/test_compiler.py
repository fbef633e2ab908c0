"""XLA ignores the name of a pass that it does not know, so these tests read the code that it produces."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

from probrec.sparse import compiler
from probrec.sparse.compiler import column_sums, dense_jit, jit, map_rows
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these passes are of XLA's CPU compiler")

# What each pass leaves in the optimised HLO.
SPLIT_SUM = "reduce-window("
LIBRARY_CALL = "kind=kCustom"


def optimised_hlo(compile_with, function, *arguments):
    return compile_with(function).lower(*arguments).compile().as_text()


@on_a_cpu
@pytest.mark.parametrize("our_jit", [jit, dense_jit])
def test_the_pass_that_splits_sums_is_off(our_jit):
    def row_sums(x):
        return x.sum(1)

    # The sum is small, since XLA keeps large ones for its library.
    x = np.ones((4, 64), np.float32)
    assert SPLIT_SUM in optimised_hlo(jax.jit, row_sums, x), "XLA has changed: is the pass still needed?"
    assert SPLIT_SUM not in optimised_hlo(our_jit, row_sums, x), "the pass has another name"


@on_a_cpu
def test_the_pass_that_hands_the_kernel_to_a_library_is_off():
    tiles = SparseCounts.from_scipy(sp.csr_array(np.ones((100, 20)))).by_user
    arguments = (tiles, np.ones((100, 64), np.float32), np.ones((20, 64), np.float32))
    by_default = optimised_hlo(jax.jit, ratio_pass, *arguments)
    assert LIBRARY_CALL in by_default, "XLA has changed: is the pass still needed?"
    assert LIBRARY_CALL not in optimised_hlo(jit, ratio_pass, *arguments), "the pass has another name"


@on_a_cpu
def test_dense_products_keep_the_library():
    x = np.ones((256, 256), np.float32)
    assert LIBRARY_CALL in optimised_hlo(dense_jit, jax.numpy.matmul, x, x)


def test_long_sums_keep_their_small_terms():
    column = np.full((3_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(jit(column_sums)(column), 300_000, rtol=2e-4)


def test_mapping_by_blocks_covers_rows_that_do_not_divide_evenly(monkeypatch):
    monkeypatch.setattr(compiler, "_ENTRIES_PER_BLOCK", 10)
    x = np.arange(39, dtype=np.float32).reshape(13, 3)

    def doubles_and_sums(rows):
        return 2 * rows, rows.sum(1)

    doubles, sums = jit(lambda x: map_rows(doubles_and_sums, x))(x)
    np.testing.assert_array_equal(doubles, 2 * x)
    np.testing.assert_array_equal(sums, x.sum(1))
