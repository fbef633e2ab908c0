"""Bags of words, and their weights."""

import numpy as np
import pandas as pd

from probrec.data.lexicon import Bags, Lexicon


def test_weights_are_tf_idf_of_words_and_stems():
    bags = Bags.of(["tea tea\tteapots", "", "Tea, teapot"])
    lexicon = Lexicon.learn(bags, np.arange(3), weighted=True)
    found = pd.DataFrame(lexicon.encode(bags).toarray(), columns=lexicon.words)
    common, rare = 1 + np.log(4 / 3), 1 + np.log(4 / 2)
    first = np.array([(1 + np.log(2)) * common, common, rare, 0])
    np.testing.assert_allclose(
        found.loc[0, ["tea", "teapo-", "teapots", "teapot"]], first / np.linalg.norm(first), 1e-6
    )
    assert not found.loc[1].any()
