"""The items' text as numbers, through each kind of encoder."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.text.item_text import ItemText


def shop_of(*titles):
    log = pd.DataFrame({"user": 1, "item": range(len(titles))})
    return pr.read(log).with_items(dict(enumerate(titles)))


def test_items_without_usable_text_are_aligned_and_counted(tmp_path):
    (tmp_path / "v.txt").write_text("red 1 0\nhat -1.5 1\nshoe 0 2\n")
    text = ItemText.learn(shop_of("red shoe", "the", "", "hat zzz"), "weights", tmp_path / "v.txt")
    assert (text.words.sum(axis=1) > 0).tolist() == text.vectors.any(1).tolist() == [True, False, False, True]
    assert text.notes == ("2 items with no usable text fall back on the prior", "1 words with no vector")


def test_a_frame_of_features_is_matched_by_id():
    features = pd.DataFrame({"x": [3.0, 1.0, 7.0]}, index=["1", "0", "9"])
    np.testing.assert_allclose(ItemText.learn(shop_of("a", "b"), None, features).vectors, [[-1], [1]])


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        (np.ones((3, 2)), "each of the 2 items"),
        (lambda texts: [[np.nan]] * 2, "finite"),
        (None, "has a word"),
    ],
)
def test_a_bad_encoder_is_named(encoder, cause):
    with pytest.raises(pr.InputError, match=cause):
        ItemText.learn(shop_of("the", ""), "weights", encoder)
