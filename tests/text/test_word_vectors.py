"""Files of word vectors."""

import bz2
import gzip
import zipfile

import numpy as np
import pytest

import probrec as pr
from probrec.data.lexicon import Bags
from probrec.text.word_vectors import COMMON_WORDS, WordVectors

VECTORS = b"Red 1 0\nShoe 9 9\n. . . 5 5\nhat -1.5 1e0\nshoe 0 2\n"


def read_vectors(tmp_path, content):
    (tmp_path / "vectors.txt").write_text(content)
    found = WordVectors.read(tmp_path / "vectors.txt", [])
    return dict(zip(found.words, found.vectors.tolist(), strict=True))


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
        ("v.gz", gzip.compress(VECTORS, mtime=0)[:-9], "not a usable"),
    ],
)
def test_a_bad_vector_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pr.InputError, match=cause):
        WordVectors.read(tmp_path / name, [])


@pytest.mark.parametrize("rows_between", [0, COMMON_WORDS])
def test_a_word_in_lower_case_goes_before_its_other_spellings(tmp_path, rows_between):
    content = "Apple 1 1\nParis 2 2\nPARIS 3 3\n" + "tea 0 0\n" * rows_between + "apple 4 4\nAPPLE 5 5\n"
    vectors = read_vectors(tmp_path, content)
    assert (vectors["apple"], vectors["paris"]) == ([4, 4], [2, 2])


@pytest.mark.parametrize(
    "content",
    [
        "windows 1 2\nwindows 7 8 9\ntea 3 4\n",
        "windows 7 8 9\nwindows 1 2\ntea 3 4\n",
        "new york 8 9\nwindows 1 2\nweb 2.0 8 9\n1 1 / 2 8 9\ntea 3 4\n",
        "5 2\nwindows 7 8 9\nwindows 8 8 9\nwindows 10 8 9\nwindows 1 2\ntea 3 4\n",
    ],
)
def test_phrases_are_passed_over(tmp_path, content):
    assert read_vectors(tmp_path, content) == {"windows": [1, 2], "tea": [3, 4]}
