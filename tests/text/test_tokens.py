"""From text to numbers."""

import bz2
import gzip
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest

import probrec as pr
from probrec.text import pretrained
from probrec.text.item_text import ItemText
from probrec.text.lexicon import Bags, Lexicon
from probrec.text.tokens import tokens
from probrec.text.word_vectors import WordVectors

VECTORS = b"Red 1 0\nShoe 9 9\n. . . 5 5\nhat -1.5 1e0\nshoe 0 2\n"


def shop_of(*titles):
    log = pd.DataFrame({"user": 1, "item": range(len(titles))})
    return pr.read(log).with_items(dict(enumerate(titles)))


def test_tokens():
    composed = "Cà phê sữa ĐÁ"
    assert tokens(composed) == tokens(unicodedata.normalize("NFD", composed)) == ["cà", "phê", "sữa", "đá"]
    assert tokens("The ＵＳＢ-3 cable, of 绿茶叶") == ["usb", "3", "cable", "绿", "茶", "叶", "绿茶", "茶叶"]
    assert tokens("हिन्दी किताब") == ["हिन्दी", "किताब"]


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


@pytest.mark.parametrize("name", ["v.txt", "v.txt.gz", "v.bz2", "w2v.vec", "v.zip", "two.zip/b.txt"])
def test_vector_files(tmp_path, name):
    path = tmp_path / name
    if ".zip" in name:
        with zipfile.ZipFile(tmp_path / name.partition("/")[0], "w") as archive:
            archive.writestr("b.txt", VECTORS)
            if "two" in name:
                archive.writestr("a.txt", "x 1")
    else:
        saved = {
            ".gz": gzip.compress,
            ".bz2": bz2.compress,
            ".vec": lambda x: b"5 2\r\n" + x.replace(b"\n", b" \r\n"),
        }
        path.write_bytes(saved.get(path.suffix, bytes)(VECTORS))
    encoded = WordVectors.read(path, []).encode(Bags.of(["red shoe", "hat zzz", "zzz"]))
    np.testing.assert_allclose(encoded, [[0.5, 1], [-1.5, 1], [0, 0]])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.txt", b"a 1 2\nb 3\n", "line 2 has 1 numbers, where the first row has 2"),
        ("v.txt", b"a 1 2\nb 3 4 5\n", "line 2 has 3 numbers"),
        ("v.txt", b"a 1 2\nb 3 nan\n", "line 2 holds something that is not a finite number"),
        ("v.txt", b"", "no word vectors"),
        ("v.gz", gzip.compress(VECTORS)[:-9], "not a usable"),
    ],
)
def test_a_bad_vector_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pr.InputError, match=cause):
        WordVectors.read(tmp_path / name, [])


def test_items_without_usable_text_are_aligned_and_counted(tmp_path):
    (tmp_path / "v.txt").write_bytes(VECTORS)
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


def test_our_bert_equals_its_onnx_export_and_is_cached(public, monkeypatch):
    texts = ["Gene expression in yeast", "A much longer title, " * 9, "Cà phê"]
    ours = pretrained.encode("all-MiniLM-L6-v2", texts)
    (states,) = pretrained.encode_tokens("all-MiniLM-L6-v2", texts[:1], 200)
    np.testing.assert_allclose(states.mean(0), ours[0], atol=1e-4)
    np.testing.assert_allclose(ours, pretrained.encode("Xenova/all-MiniLM-L6-v2", texts), atol=1e-4)
    monkeypatch.delattr(pretrained, "_batches")
    np.testing.assert_array_equal(pretrained.encode("all-MiniLM-L6-v2", texts[::-1]), ours[::-1])
