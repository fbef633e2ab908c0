"""On one device. tests/inference/test_sharding.py runs whole fits on several."""

import jax
import numpy as np
import pytest

import probrec as pr
from probrec.sparse.kernel import product
from probrec.sparse.placement import Placement, mesh_of


def test_streamed_tiles_give_the_products_and_keep_their_values_on_the_host(small):
    matrix = small.matrix
    by_user, by_item = Placement(streams=True).tile(matrix, matrix.nnz)
    multiply = pr.jit(product, static_argnames="n_rows")
    np.testing.assert_array_equal(multiply(by_user, 30, np.eye(40)), matrix.toarray())
    np.testing.assert_array_equal(multiply(by_item, 40, np.eye(30)), matrix.T.toarray())
    with pytest.raises(pr.InputError, match="cannot be streamed"):
        by_user.resident()


def test_the_default_device_needs_no_mesh():
    available = jax.devices()[:1]
    for devices in ("all", 1, available):
        assert mesh_of(devices, available) is None


@pytest.mark.parametrize("devices", [0, 2, True, "gpu", [], ["cpu"]])
def test_devices_that_are_not_there_are_refused(devices):
    with pytest.raises(pr.InputError, match="devices must be"):
        mesh_of(devices, jax.devices()[:1])
