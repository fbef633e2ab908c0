"""Text in the order of its words."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.text.sequences import Sequences, token_features


def shop_of(*titles):
    log = pd.DataFrame({"user": 1, "item": range(len(titles))})
    return pr.read(log).with_items(dict(enumerate(titles)))


def test_a_text_is_its_first_known_words_and_then_padding():
    words = pd.Index(["tea", "red"])
    sequences = Sequences.of(["red zzz tea red", "", "Tea"], words, length=2)
    assert sequences.tokens.tolist() == [[2, 1], [0, 0], [1, 0]]


def test_the_embedding_is_zero_for_padding_and_for_words_with_no_vector(tmp_path):
    (tmp_path / "v.txt").write_text("hat 5 6\nred 1 2\n")
    sequences = Sequences.of(["red tea"], pd.Index(["tea", "red"]), length=2)
    assert sequences.embedding(tmp_path / "v.txt", width=9).tolist() == [[0, 0], [0, 0], [1, 2]]


def test_token_features_keep_the_distances_between_words(tmp_path):
    (tmp_path / "v.txt").write_text("red 0 0\nhat 3 0\nshoe 0 4\n")
    features, lengths = token_features(tmp_path / "v.txt", shop_of("red hat", "zzz", "shoe"), length=5)
    assert lengths.tolist() == [2, 0, 1]
    assert not features[1].any()
    red, hat, shoe = features[0, 0], features[0, 1], features[2, 0]
    assert np.linalg.norm(hat - red) / np.linalg.norm(shoe - red) == pytest.approx(3 / 4)
