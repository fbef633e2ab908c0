"""Our fast categoricals, against those of pandas."""

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probrec.data import categoricals


@pytest.mark.parametrize(
    "values",
    [["1", "2", "3"], ["7", "007", "9" * 17, None], ["7", "9" * 18, "", "é", None]],
    ids=["lookup table", "hashed numbers", "text"],
)
@given(st.data())
def test_codes_and_categories_are_those_of_factorize(values, data):
    chunks = data.draw(st.lists(st.lists(st.sampled_from(values), max_size=20), min_size=1, max_size=3))
    # A slice has an offset into its buffers.
    arrays = [pa.array(["x", *chunk], pa.large_string())[1:] for chunk in chunks]
    codes, categories = pd.factorize(pd.Series([cell for chunk in chunks for cell in chunk], dtype=str))

    at_once = categoricals.distinct(pa.chunked_array(arrays))
    in_parts = categoricals.joined([categoricals.distinct(pa.chunked_array([array])) for array in arrays])
    for found in (at_once, in_parts):
        assert found.codes.tolist() == codes.tolist()
        assert found.categories.tolist() == categories.tolist()
