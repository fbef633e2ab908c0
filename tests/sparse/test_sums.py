import jax.numpy as jnp
import numpy as np
import pytest

import probrec as pr
from probrec.sparse.sums import dense_sums


def test_too_many_pairs_are_refused():
    factors = np.ones((200_000, 1))
    with pytest.raises(pr.InputError, match="visits every pair"):
        dense_sums(lambda pairs, rates: jnp.log1p(rates), factors, factors)
