"""Pretrained encoders, mostly on tiny models built here."""

import json
import shutil
from functools import partial

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.special
import tokenizers

import probrec as pr
from probrec.serving import storage
from probrec.text import bert, runtimes
from probrec.text.pretrained import Pretrained

WORDS = ["[UNK]", "red", "green", "wine", "tea"]
TEXTS = ["red wine", "green tea wine"]
WIDTH = 4
BERT_ATTENTION = ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm")
MPNET_ATTENTION = ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm")
CLS = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}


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
    return fit.add_items({"new": "red wine"}, **options).fitted.text.vectors[-1]


def bert_by_hand(arrays, ids):
    """The states of `tiny_model` for one text, with no padding and one head at a time."""

    def dense(x, name):
        return x @ arrays[f"encoder.layer.0.{name}.weight"].T + arrays[f"encoder.layer.0.{name}.bias"]

    def norm(x, name):
        standard = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return standard * arrays[f"{name}.LayerNorm.weight"] + arrays[f"{name}.LayerNorm.bias"]

    words = arrays["embeddings.word_embeddings.weight"][ids]
    positions = arrays["embeddings.position_embeddings.weight"][: len(ids)]
    x = norm(words + positions + arrays["embeddings.token_type_embeddings.weight"][0], "embeddings")
    heads = []
    for columns in np.split(np.arange(WIDTH), 2):
        query = dense(x, "attention.self.query")[:, columns]
        key = dense(x, "attention.self.key")[:, columns]
        value = dense(x, "attention.self.value")[:, columns]
        heads.append(scipy.special.softmax(query @ key.T / np.sqrt(len(columns)), axis=1) @ value)
    x = norm(x + dense(np.hstack(heads), "attention.output.dense"), "encoder.layer.0.attention.output")
    hidden = dense(x, "intermediate.dense")
    return norm(x + dense(hidden * scipy.special.ndtr(hidden), "output.dense"), "encoder.layer.0.output")


def test_our_bert_equals_the_forward_pass_by_hand(tmp_path):
    token_types = np.eye(2, WIDTH, dtype=np.float32)
    model = tiny_model(tmp_path, more_arrays={"embeddings.token_type_embeddings.weight": token_types})
    arrays = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    short, long = Pretrained.open(model).encode_tokens(TEXTS, 9)
    np.testing.assert_allclose(short, bert_by_hand(arrays, [1, 3]), atol=1e-4)
    np.testing.assert_allclose(long, bert_by_hand(arrays, [2, 4, 3]), atol=1e-4)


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
    states = Pretrained.open(model).encode_tokens(TEXTS, 9)[1]
    np.testing.assert_allclose(Pretrained.open(model).encode(TEXTS)[1], np.ravel(pool(states)), atol=1e-6)


def test_a_dense_layer_follows_the_pooling(tmp_path):
    model = tiny_model(tmp_path)
    pooled = Pretrained.open(model).encode(TEXTS)
    write_json(tmp_path / "modules.json", [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}])
    write_json(tmp_path / "2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    arrays = {"linear.weight": np.eye(2, WIDTH), "linear.bias": np.ones(2)}
    safetensors.numpy.save_file(arrays, tmp_path / "2_Dense/model.safetensors")
    np.testing.assert_allclose(Pretrained.open(model).encode(TEXTS), np.tanh(pooled[:, :2] + 1), atol=1e-6)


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
    long, exact = Pretrained.open(model).encode_tokens(["tea " * 600, "tea " * tokens], 999)
    assert long.shape == (tokens, WIDTH)
    np.testing.assert_allclose(long, exact, atol=1e-5)


def test_another_architecture_runs_from_its_onnx_export(tmp_path):
    model = tiny_model(tmp_path, "electra", pooling=CLS)
    with pytest.raises(pr.InputError, match=r"no onnx/model\.onnx.*'electra'"):
        Pretrained.open(model).encode(TEXTS)
    table = np.arange(len(WORDS) * WIDTH, dtype=np.float32).reshape(-1, WIDTH)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(onnx_lookup(table))
    np.testing.assert_array_equal(Pretrained.open(model).encode(TEXTS), table[[1, 2]])


def test_mpnet_is_roberta_with_a_bias_by_distance(tmp_path):
    def states(name, kind, biases):
        arrays = {"encoder.relative_attention_bias.weight": biases} if kind == "mpnet" else {}
        model = tiny_model(tmp_path / name, kind, more_arrays=arrays)
        return Pretrained.open(model).encode_tokens(["red wine", "red tea"], 9)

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
    before = Pretrained.open("shop/encoder").encode(TEXTS)
    publish("b" * 40, seed=1)
    assert not np.allclose(Pretrained.open("shop/encoder").encode(TEXTS), before)
    for again in (None, "shop/encoder"):
        loaded = pr.load(tmp_path / "fit", encoder=again)
        np.testing.assert_allclose(new_vector(loaded), fit.fitted.text.vectors[0], atol=1e-4)

    shutil.rmtree(repository / "snapshots" / ("a" * 40))
    with pytest.raises(pr.InputError, match="at the commit aaaa"):
        new_vector(fit)


def test_a_folder_that_has_changed_is_refused_and_its_copy_is_not(tmp_path):
    fit = save_fit(tiny_model(tmp_path / "model", pooling=CLS), tmp_path / "fit")
    copy = shutil.copytree(tmp_path / "model", tmp_path / "copy")
    tiny_model(tmp_path / "model", positions=33, seed=1)
    with pytest.raises(pr.InputError, match="has changed since the fit"):
        new_vector(pr.load(tmp_path / "fit"))
    np.testing.assert_allclose(new_vector(fit, encoder=copy), fit.fitted.text.vectors[0], atol=1e-4)


def test_a_file_that_names_its_encoder_alone_still_means_the_mean(tmp_path):
    fit = save_fit(tiny_model(tmp_path / "model"), tmp_path / "fit")
    record, arrays, _ = storage.read(tmp_path / "fit")
    record["text"] = {name: x for name, x in record["text"].items() if not name.startswith("pretrained.")}
    storage.write(tmp_path / "old", record, arrays)
    tiny_model(tmp_path / "model", pooling=CLS)
    for place in (None, tiny_model(tmp_path / "moved", pooling=CLS)):
        loaded = pr.load(tmp_path / "old", encoder=place)
        np.testing.assert_allclose(new_vector(loaded), fit.fitted.text.vectors[0], atol=1e-4)


@pytest.mark.parametrize("damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[::-1]])
def test_a_damaged_cache_of_encodings_heals(tmp_path, cache, monkeypatch, damage):
    model = tiny_model(tmp_path)
    vectors = Pretrained.open(model).encode(TEXTS)
    cache.write_bytes(damage(cache.read_bytes()))
    np.testing.assert_array_equal(Pretrained.open(model).encode(TEXTS), vectors)
    monkeypatch.delattr(runtimes, "token_states")
    np.testing.assert_array_equal(Pretrained.open(model).encode(TEXTS), vectors)


def test_encoding_needs_no_cache(tmp_path, monkeypatch):
    model = tiny_model(tmp_path)
    vectors = Pretrained.open(model).encode(TEXTS)
    monkeypatch.setenv("PROBREC_CACHE", str(tmp_path / "config.json" / "cache"))  # not even root can make it
    np.testing.assert_array_equal(Pretrained.open(model).encode(TEXTS), vectors)


@pytest.mark.slow
def test_our_bert_equals_its_onnx_export_and_is_cached(public, monkeypatch):
    texts = ["Gene expression in yeast", "A much longer title, " * 9, "Cà phê"]
    ours = Pretrained.open("all-MiniLM-L6-v2").encode(texts)
    (states,) = Pretrained.open("all-MiniLM-L6-v2").encode_tokens(texts[:1], 200)
    np.testing.assert_allclose(states.mean(0), ours[0], atol=1e-4)
    np.testing.assert_allclose(ours, Pretrained.open("Xenova/all-MiniLM-L6-v2").encode(texts), atol=1e-4)
    monkeypatch.delattr(runtimes, "token_states")
    np.testing.assert_array_equal(Pretrained.open("all-MiniLM-L6-v2").encode(texts[::-1]), ours[::-1])
