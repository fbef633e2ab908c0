import numpy as np
import pandas as pd

import probrec as pr


def test_a_capped_pair_counts_exactly_the_limit():
    log = pd.DataFrame({"user": 0, "item": [0] * 7 + [1], "quantity": [13] * 7 + [2]})
    data = pr.read(log).capped(50)
    assert data.matrix.data.tolist() == [50, 2]
    np.testing.assert_allclose(data.values, [50 / 7] * 7 + [2], rtol=1e-6)
    assert data.select(np.arange(7, 8)).matrix.data.tolist() == [2]
