"""The fast path on CPUs: how near it is to sentence-transformers, and when it is used."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertModel, BertTokenizer

from dataset_prep.config.encoder import ENGLISH_MODEL, MULTILINGUAL_MODEL, EncoderSettings
from dataset_prep.encoders import loading
from dataset_prep.encoders.bert import model as model_module
from dataset_prep.encoders.bert.int8 import quantise_weights
from dataset_prep.encoders.bert.model import OnnxBert
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.encoders.loading import load_model, load_sentence_transformer
from dataset_prep.encoders.text_model import TorchModel

TEXTS = [
    *(f"{kind} {thing}" for kind in ("green", "Black", "ICED") for thing in ("tea", "coffee")),
    "",
    "  Argan Oil Shampoo for Dry Hair, 16 fl. oz. (Pack of 3)\n",
    "Crème brûlée ™ 🎲 Мыло 洗衣液",
    "Pays premium prices for expensive, upmarket items in Action|Drama; Comedy. " * 20,
]


def load(model, **settings):
    return load_model(str(model), None, EncoderSettings(use_gpu=False, **settings))


def reference(model):
    return TorchModel(load_sentence_transformer(str(model), None, "cpu"))


@pytest.fixture(scope="module")
def tiny_once(tmp_path_factory):
    """A small random BERT, as sentence-transformers saves it."""
    plain, saved = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("saved")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "green", "black", "Black", "tea"]
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    torch.manual_seed(0)
    bert = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes))
    # Biases start at zero, which would hide a lost one.
    for weights in bert.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    bert.save_pretrained(plain)
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(plain)
    SentenceTransformer(str(plain), device="cpu").save(str(saved), create_model_card=False)
    return saved


@pytest.fixture
def tiny(tiny_once, tmp_path):
    return shutil.copytree(tiny_once, tmp_path / "model")


@pytest.mark.parametrize("name", [ENGLISH_MODEL, MULTILINGUAL_MODEL])
def test_int8_is_near_float32_and_ignores_the_rest_of_the_batch(name):
    model, expected = load(name), reference(name)
    assert [*map(model.tokenize, TEXTS)] == [*map(expected.tokenize, TEXTS)]
    assert (model.max_tokens, model.unknown_token) == (expected.max_tokens, expected.unknown_token)
    vectors = model.encode(TEXTS)
    cosines = (vectors * expected.encode(TEXTS)).sum(1)
    assert cosines.min() > 0.996 and 0.998 < cosines.mean() < 0.99999
    alone = np.vstack([model.encode([text]) for text in TEXTS])
    np.testing.assert_allclose(vectors, alone, atol=1e-6)


@pytest.mark.parametrize(
    "file, changes, runner",
    [
        ("config.json", {}, OnnxBert),
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, OnnxBert),
        ("tokenizer_config.json", {"do_lower_case": False}, OnnxBert),
        ("sentence_bert_config.json", {"max_seq_length": 5}, OnnxBert),
        ("1_Pooling/config.json", {"pooling_mode": "max"}, TorchModel),
        ("config.json", {"hidden_act": "relu"}, TorchModel),
        ("sentence_bert_config.json", {"do_lower_case": True}, TorchModel),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": "tea "}, "default_prompt_name": "query"},
            TorchModel,
        ),
    ],
)
def test_exact_vectors_are_the_librarys_whatever_the_folder_says(tiny, file, changes, runner):
    (tiny / file).write_text(json.dumps(json.loads((tiny / file).read_text()) | changes))
    model = load(tiny, exact=True)
    assert type(model) is runner
    np.testing.assert_allclose(model.encode(TEXTS), reference(tiny).encode(TEXTS), atol=1e-5)


def test_a_model_that_int8_would_change_runs_in_float32(tiny, monkeypatch):
    exact = load(tiny, exact=True).encode(TEXTS)
    assert abs(load(tiny).encode(TEXTS) - exact).max() > 1e-4
    monkeypatch.setattr(model_module, "LEAST_FIDELITY", 1 - 1e-7)
    vectors = OnnxBert(tiny, exact=False, threads=1).encode(TEXTS)
    np.testing.assert_allclose(vectors, exact, atol=1e-6)


def test_a_model_is_quantised_again_only_when_its_files_change(tiny):
    first = load(tiny)
    assert load(tiny) is first
    (tiny / "sentence_bert_config.json").write_text('{"max_seq_length": 5}')
    assert load(tiny).max_tokens == 5 != first.max_tokens


def test_threads_and_batch_sizes_change_no_vector(tiny, monkeypatch):
    expected = OnnxBert(tiny, exact=False, threads=1).encode(TEXTS)
    monkeypatch.setattr(model_module, "TOKENS_A_BATCH", 16)
    vectors = OnnxBert(tiny, exact=False, threads=3).encode(TEXTS)
    np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_exact_takes_no_int8_vector_from_the_cache(tiny, tmp_path):
    quick, exact = (
        TextVectors(EncoderSettings(model=str(tiny), use_gpu=False, exact=exact), tmp_path, False)
        for exact in (False, True)
    )
    assert set(quick.identity) == {"provider", "model", "files"}
    quick.store(["green tea"], "texts")
    expected = reference(tiny).encode(["green tea"])
    np.testing.assert_allclose(exact.encode(["green tea"], "texts"), expected, atol=1e-5)


def test_a_model_takes_the_fast_path_as_soon_as_it_is_downloaded(tiny, tmp_path, monkeypatch):
    def download(location, *_):
        return SentenceTransformer(str(shutil.copytree(tiny, location)), device="cpu")

    monkeypatch.setattr(loading, "load_sentence_transformer", download)
    assert type(load(tmp_path / "absent")) is OnnxBert


def test_neighbouring_weights_cannot_saturate_sixteen_bits():
    matrix = np.random.default_rng(0).normal(size=(64, 500)).astype("f4")
    weights, scales = quantise_weights(matrix)
    assert abs(weights[::2].astype(int) + weights[1::2]).max() * 255 < 2**15
    assert (abs(weights * scales - matrix) <= 0.501 * scales).all()


def test_the_fast_path_imports_no_transformers_and_turns_telemetry_off_first(tiny):
    program = """
import os, sys
def stop_before_a_report(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os.environ.get("ORT_DISABLE_TELEMETRY") == "1" or os._exit(7)
sys.addaudithook(stop_before_a_report)
from dataset_prep.encoders.loading import EncoderSettings, load_model
load_model(sys.argv[1], None, EncoderSettings(use_gpu=False)).encode(["tea"])
assert "onnxruntime" in sys.modules and "transformers" not in sys.modules
"""
    variables = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", program, tiny]
    subprocess.run(command, cwd=Path(__file__).parents[3], env=variables, check=True)
