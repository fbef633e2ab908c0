"""Pretrained encoders, on tiny models built here, and files of word vectors."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tokenizers

import probrec as pr
from probrec.serving import storage
from probrec.text import bert, encoding_cache, pretrained
from probrec.text.word_vectors import COMMON_WORDS, WordVectors

WORDS = ["[UNK]", "red", "green", "wine", "tea"]
TEXTS = ["red wine", "green tea wine"]
WIDTH = 4
BERT_ATTENTION = ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")
MPNET_ATTENTION = ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm")
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBREC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "encodings.sqlite"


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def tiny_model(folder, kind="bert", positions=32, pooling=None, seed=0, more_arrays=None):
    """One layer of random weights."""
    config = {"model_type": kind, "hidden_act": "gelu", "max_position_embeddings": positions}
    write_json(folder / "config.json", config | {"num_hidden_layers": 1, "num_attention_heads": 2})
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    if pooling:
        write_json(
            folder / "modules.json", [{"path": "pool", "type": "sentence_transformers.models.Pooling"}]
        )
        write_json(folder / "pool" / "config.json", pooling)

    attention = [f"attention.{name}" for name in (MPNET_ATTENTION if kind == "mpnet" else BERT_ATTENTION)]
    layer = [*attention, "intermediate.dense", "output.dense", "output.LayerNorm"]
    shapes = {
        "embeddings.word_embeddings.weight": (len(WORDS), WIDTH),
        "embeddings.position_embeddings.weight": (positions, WIDTH),
    }
    for name in ["embeddings.LayerNorm", *(f"encoder.layer.0.{name}" for name in layer)]:
        shapes[f"{name}.weight"] = WIDTH if name.endswith("LayerNorm") else (WIDTH, WIDTH)
        shapes[f"{name}.bias"] = WIDTH
    rng = np.random.default_rng(seed)
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(arrays | (more_arrays or {}), folder / "model.safetensors")
    return str(folder)


def onnx_lookup(table):
    """An ONNX model whose states are table[input_ids], in the numbered fields of its protocol buffer."""

    def field(number, value):
        if isinstance(value, int):
            return bytes([number << 3, value])
        return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value

    def tensor_named(name, element_type):
        return field(1, name) + field(2, field(1, field(1, element_type)))

    float32, int64 = 1, 7
    node = field(1, b"table") + field(1, b"input_ids") + field(2, b"states") + field(4, b"Gather")
    sizes = b"".join(field(1, size) for size in table.shape)
    constant = sizes + field(2, float32) + field(8, b"table") + field(9, table.tobytes())
    graph = field(1, node) + field(2, b"lookup") + field(5, constant)
    graph += field(11, tensor_named(b"input_ids", int64)) + field(12, tensor_named(b"states", float32))
    return field(1, 8) + field(7, graph) + field(8, field(2, 13))


def save_fit(encoder, path):
    log = pd.DataFrame({"user": [1, 1, 2, 2], "item": list("abbc")})
    data = pr.read(log).with_items({"a": "red wine", "b": "green tea", "c": "red tea wine"})
    fit = pr.fit(pr.models.PFEP(2, encoder=encoder), data, chains=1, steps=1)
    fit.save(path)
    return fit


def new_vector(fit, **options):
    """Of a new item that has the title of the first old one."""
    return fit.add_items({"new": "red wine"}, **options).text.vectors[-1]


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda x: x.mean(0)),
        (CLS, lambda x: x[0]),
        ({"pooling_mode": "cls"}, lambda x: x[0]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda x: [x.max(0), x.mean(0)],
        ),
        ({"pooling_mode": ["lasttoken", "weightedmean"]}, lambda x: [x[2], [1, 2, 3] @ x / 6]),
    ],
)
def test_a_model_pools_as_its_config_says(tmp_path, config, pool):
    model = tiny_model(tmp_path, pooling=config)
    states = pretrained.encode_tokens(model, TEXTS, 9)[1]
    np.testing.assert_allclose(pretrained.encode(model, TEXTS)[1], np.ravel(pool(states)), atol=1e-6)


def test_a_dense_layer_follows_the_pooling(tmp_path):
    model = tiny_model(tmp_path)
    pooled = pretrained.encode(model, TEXTS)
    write_json(tmp_path / "modules.json", [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}])
    write_json(tmp_path / "2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    arrays = {"linear.weight": np.eye(2, WIDTH), "linear.bias": np.ones(2)}
    safetensors.numpy.save_file(arrays, tmp_path / "2_Dense/model.safetensors")
    np.testing.assert_allclose(pretrained.encode(model, TEXTS), np.tanh(pooled[:, :2] + 1), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "positions", "files", "tokens"),
    [
        ("bert", 20, {}, 20),
        ("roberta", 22, {}, 20),
        ("bert", 32, {"sentence_bert_config.json": {"max_seq_length": 20}}, 20),
        ("bert", 32, {"tokenizer_config.json": {"model_max_length": 20}}, 20),
        ("bert", 32, {"tokenizer_config.json": {"model_max_length": 1e30}}, 32),
    ],
)
def test_a_long_text_is_cut_to_what_the_model_reads(tmp_path, kind, positions, files, tokens):
    model = tiny_model(tmp_path, kind, positions)
    for name, content in files.items():
        write_json(tmp_path / name, content)
    long, exact = pretrained.encode_tokens(model, ["tea " * 600, "tea " * tokens], 999)
    assert long.shape == (tokens, WIDTH)
    np.testing.assert_allclose(long, exact, atol=1e-5)


def test_another_architecture_runs_from_its_onnx_export(tmp_path):
    model = tiny_model(tmp_path, "electra", pooling=CLS)
    with pytest.raises(pr.InputError, match=r"no onnx/model\.onnx.*'electra'"):
        pretrained.encode(model, TEXTS)
    table = np.arange(len(WORDS) * WIDTH, dtype=np.float32).reshape(-1, WIDTH)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(onnx_lookup(table))
    np.testing.assert_array_equal(pretrained.encode(model, TEXTS), table[[1, 2]])


def test_mpnet_is_roberta_with_a_bias_by_distance(tmp_path):
    def states(name, kind, biases):
        arrays = {"encoder.relative_attention_bias.weight": biases} if kind == "mpnet" else {}
        model = tiny_model(tmp_path / name, kind, more_arrays=arrays)
        return pretrained.encode_tokens(model, ["red wine", "red tea"], 9)

    biases = np.zeros((32, 2), np.float32)
    usual = states("roberta", "roberta", None)
    np.testing.assert_allclose(states("flat", "mpnet", biases), usual, atol=1e-5)
    assert not np.allclose(usual[0][0], usual[1][0], atol=1e-3)
    biases[17] = -1e4  # no token attends to the next
    before_wine, before_tea = states("blind", "mpnet", biases)
    np.testing.assert_allclose(before_wine[0], before_tea[0], atol=1e-5)

    buckets = bert._distance_buckets(200)
    assert buckets[[0, 7, 8, 11, 12, 16, 90, 91, 199], 0].tolist() == [0, 7, 8, 8, 9, 10, 14, 15, 15]
    np.testing.assert_array_equal(buckets[0, 1:], buckets[1:, 0] + 16)


def test_a_fit_keeps_its_commit_when_the_hub_moves_on(tmp_path, monkeypatch):
    offline = partial(huggingface_hub.hf_hub_download, cache_dir=tmp_path, local_files_only=True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    repository = tmp_path / "models--shop--encoder"
    (repository / "refs").mkdir(parents=True)

    def publish(commit, **options):
        tiny_model(repository / "snapshots" / commit, **options)
        (repository / "refs/main").write_text(commit)

    publish("a" * 40, pooling=CLS)
    fit = save_fit("shop/encoder", tmp_path / "fit")
    before = pretrained.encode("shop/encoder", TEXTS)
    publish("b" * 40, seed=1)
    assert not np.allclose(pretrained.encode("shop/encoder", TEXTS), before)
    for again in (None, "shop/encoder"):
        loaded = pr.load(tmp_path / "fit", encoder=again)
        np.testing.assert_allclose(new_vector(loaded), fit.text.vectors[0], atol=1e-4)

    shutil.rmtree(repository / "snapshots" / ("a" * 40))
    with pytest.raises(pr.InputError, match="at the commit aaaa"):
        new_vector(fit)


def test_a_folder_that_has_changed_is_refused_and_its_copy_is_not(tmp_path):
    fit = save_fit(tiny_model(tmp_path / "model", pooling=CLS), tmp_path / "fit")
    copy = shutil.copytree(tmp_path / "model", tmp_path / "copy")
    tiny_model(tmp_path / "model", positions=33, seed=1)
    with pytest.raises(pr.InputError, match="has changed since the fit"):
        new_vector(pr.load(tmp_path / "fit"))
    np.testing.assert_allclose(new_vector(fit, encoder=copy), fit.text.vectors[0], atol=1e-4)


def test_a_file_that_names_its_encoder_alone_still_means_the_mean(tmp_path):
    fit = save_fit(tiny_model(tmp_path / "model"), tmp_path / "fit")
    record, arrays = storage.read(tmp_path / "fit")
    record["text"] = {name: x for name, x in record["text"].items() if not name.startswith("pretrained.")}
    storage.write(tmp_path / "old", record, arrays)
    tiny_model(tmp_path / "model", pooling=CLS)
    for place in (None, tiny_model(tmp_path / "moved", pooling=CLS)):
        loaded = pr.load(tmp_path / "old", encoder=place)
        np.testing.assert_allclose(new_vector(loaded), fit.text.vectors[0], atol=1e-4)


@pytest.mark.parametrize("damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[::-1]])
def test_a_damaged_cache_of_encodings_heals(tmp_path, cache, monkeypatch, damage):
    model = tiny_model(tmp_path)
    vectors = pretrained.encode(model, TEXTS)
    cache.write_bytes(damage(cache.read_bytes()))
    np.testing.assert_array_equal(pretrained.encode(model, TEXTS), vectors)
    monkeypatch.delattr(pretrained, "_batches")
    np.testing.assert_array_equal(pretrained.encode(model, TEXTS), vectors)


def test_encoding_needs_no_cache(tmp_path, monkeypatch):
    model = tiny_model(tmp_path)
    vectors = pretrained.encode(model, TEXTS)
    monkeypatch.setenv("PROBREC_CACHE", str(tmp_path / "config.json" / "cache"))  # not even root can make it
    np.testing.assert_array_equal(pretrained.encode(model, TEXTS), vectors)


def test_a_full_disk_leaves_the_cache_of_encodings_usable(monkeypatch):
    def connect_with_little_room(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 5")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_little_room)
    encoding_cache.write({b"small": np.ones((1, 4), np.float32)})
    encoding_cache.write({b"large": np.ones((100, 1000), np.float32)})
    assert list(encoding_cache.read([b"small", b"large"])) == [b"small"]


def test_the_cache_of_encodings_keeps_the_latest_within_its_size(cache, monkeypatch):
    monkeypatch.setattr(encoding_cache, "MOST_BYTES", 100_000)
    keys = [bytes([number]) for number in range(40)]
    for key in keys:
        encoding_cache.write({key: np.ones((1, 2500), np.float32)})
    kept = list(encoding_cache.read(keys))
    assert kept == keys[-len(kept) :]
    assert cache.stat().st_size < 120_000
    with closing(sqlite3.connect(cache)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def read_vectors(tmp_path, content):
    (tmp_path / "vectors.txt").write_text(content)
    found = WordVectors.read(tmp_path / "vectors.txt", [])
    return dict(zip(found.words, found.vectors.tolist(), strict=True))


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
