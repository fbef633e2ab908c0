import numpy as np
import pytest
import scipy.sparse as sp

from probrec.sparse import tiles
from probrec.sparse.tiles import block_shape, cut_tiles


def as_dense(tiled, shape):
    dense = np.zeros(shape)
    np.add.at(dense, (tiled.rows[..., None], tiled.columns), tiled.values)
    return dense


@pytest.mark.parametrize("width", [None, 3, 16])
def test_tiles_hold_the_matrix_even_when_padded(small, width):
    matrix = small.matrix
    tiled = cut_tiles(matrix, matrix.T.tocsr(), width)
    np.testing.assert_array_equal(as_dense(tiled, matrix.shape), matrix.toarray())

    larger = tiled.padded(tuple(size + 2 for size in tiled.shape))
    np.testing.assert_array_equal(as_dense(larger, matrix.shape), matrix.toarray())


def test_a_tile_of_a_wide_matrix_stays_within_one_panel(monkeypatch):
    monkeypatch.setattr(tiles, "_COLUMNS_PER_PANEL", 50)
    matrix = sp.csr_array(np.arange(1.0, 601).reshape(3, 200))
    tiled = cut_tiles(matrix, matrix.T.tocsr())
    np.testing.assert_array_equal(as_dense(tiled, matrix.shape), matrix.toarray())

    panels = tiled.columns // 50
    is_entry = tiled.values != 0
    assert (panels == panels[..., :1])[is_entry].all()


def test_like_sizes_share_a_shape_with_little_padding():
    assert block_shape(10_000) == block_shape(10_100)
    for n_tiles in (0, 1, 10_000, 3_000_000):
        n_blocks, block_size = block_shape(n_tiles)
        assert n_tiles <= n_blocks * block_size <= max(64, 1.04 * n_tiles)
