"""Which local model is used, at which revision, and how it is loaded."""

import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sentence_transformers
import torch
from generated import generate_domain
from huggingface_hub import try_to_load_from_cache
from llm_server import good_reply
from llm_support import USERS, project_fixture  # noqa: F401
from safetensors.torch import load_file, save_file

from dataset_prep.config.encoder import ENGLISH_MODEL, MULTILINGUAL_MODEL, EncoderSettings
from dataset_prep.encoders import loading
from dataset_prep.encoders import local as local_module
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.encoders.loading import load_model
from dataset_prep.errors import InputError
from dataset_prep.store.files import fingerprint

CHINESE = ["洗衣液", "护肤霜", "爽肤液", "沐浴露"]
ENGLISH = [f"Title {number}" for number in range(500)]
FIRST, SECOND = "a" * 40, "b" * 40


def local(folder, **settings):
    return TextVectors(EncoderSettings(use_gpu=False, **settings), folder, False)


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """A hub cache whose one model has two commits, with different weights."""
    load_model(ENGLISH_MODEL, None, EncoderSettings(use_gpu=False))
    snapshot = Path(try_to_load_from_cache(ENGLISH_MODEL, "modules.json")).parent
    model = tmp_path_factory.mktemp("hub") / "models--own--model"
    for commit in (FIRST, SECOND):
        shutil.copytree(snapshot, model / "snapshots" / commit)
    weights = load_file(snapshot / "model.safetensors")
    weights["embeddings.word_embeddings.weight"] *= -1
    save_file(weights, model / "snapshots" / SECOND / "model.safetensors")
    (model / "refs").mkdir()
    return model


@pytest.fixture
def move_main(hub_cache, monkeypatch):
    """Points the branch at a commit. Any use of the network fails the test."""
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(hub_cache.parent))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    return (hub_cache / "refs" / "main").write_text


@pytest.mark.parametrize(
    "groups, expected",
    [
        ([["Crème brûlée 5 μm", "Zażółć № 5 ™ ★ 🎲", "Phở 1º"]], ENGLISH_MODEL),
        ([ENGLISH + CHINESE[:1], []], ENGLISH_MODEL),
        ([ENGLISH, CHINESE[:1]], MULTILINGUAL_MODEL),
        *(([[text]], MULTILINGUAL_MODEL) for text in ("iPhone 15 壳", "แชมพู", "Мыло", "βιβλίο")),
    ],
)
def test_the_model_follows_the_script(tmp_path, groups, expected):
    assert local(tmp_path).suited_to(*groups).model == expected


def test_chinese_titles_get_distinct_vectors_and_a_warm_run_loads_nothing(
    tmp_path, caplog, monkeypatch
):
    vectors = local(tmp_path).encode(CHINESE, "titles")
    assert (vectors @ vectors.T)[np.triu_indices(4, 1)].max() < 0.99
    assert caplog.text.count(MULTILINGUAL_MODEL) == 1
    monkeypatch.delattr(local_module, "load_model")
    np.testing.assert_array_equal(local(tmp_path).encode(CHINESE, "titles"), vectors)


def test_a_named_model_that_cannot_read_them_is_refused_even_with_cached_vectors(tmp_path):
    encoder = local(tmp_path, model=ENGLISH_MODEL)
    encoder.suited_to(ENGLISH).store(CHINESE, "titles")
    with pytest.raises(InputError, match=r"cannot read words such as.*encoder\.model"):
        encoder.encode(CHINESE, "titles")
    assert len(encoder.encode(["Мыло", "Шампунь"], "titles")) == 2


def test_a_server_whose_vectors_collapse_is_refused(project):
    assert len(TextVectors.of(project.settings()).encode(CHINESE, "titles", for_items=True)) == 4
    project.server.script = lambda body: good_reply({"input": ["?"] * len(body["input"])})
    settings = project.settings(encoder__model="own", encoder__input_price=0)
    with pytest.raises(InputError, match="cannot read words"):
        TextVectors.of(settings).encode(CHINESE, "titles", for_items=True)


def test_one_domains_categories_choose_the_model_of_both(project):
    rows, items = generate_domain("games", 2, users=USERS)
    project.write(games=(rows, items.assign(category=(CHINESE * 12)[: len(items)])))
    offline = {"persona__writer": "template", "encoder__provider": "local"}
    books, _ = project.prepare(**offline)
    books.persona_vectors.unlink()
    for folder in project.prepare(**offline):
        assert folder.record("vectors")["encoder"]["model"] == MULTILINGUAL_MODEL
    with pytest.raises(InputError, match="cannot read words"):
        project.prepare(**offline, encoder__model=ENGLISH_MODEL)


def test_a_cache_keeps_to_its_commit_and_a_pin_has_vectors_of_its_own(tmp_path, move_main):
    move_main(FIRST)
    local(tmp_path, model="own/model").store(["tea"], "texts")
    move_main(SECOND)
    unpinned, first, second = (
        local(tmp_path, model="own/model", revision=revision).encode(["tea", "jam"], "texts")
        for revision in (None, FIRST, SECOND)
    )
    np.testing.assert_allclose(unpinned, first, atol=1e-5)
    assert ((first * second).sum(1) < 0.9).all()


def test_vectors_of_an_unrecorded_commit_keep_their_keys_and_are_not_mixed(tmp_path, move_main):
    move_main(FIRST)
    local(tmp_path, model="own/model").store(["tea"], "texts")
    key = fingerprint({"provider": "local", "model": "own/model"}, "tea")
    with closing(sqlite3.connect(tmp_path / "vectors.sqlite")) as database, database:
        database.execute("DELETE FROM entries WHERE key != ?", [key])
    move_main(SECOND)
    with pytest.raises(InputError, match=f"Set encoder.revision to {SECOND}"):
        local(tmp_path, model="own/model").encode(["tea", "jam"], "texts")
    move_main(FIRST)
    assert len(local(tmp_path, model="own/model").encode(["tea", "jam"], "texts")) == 2


def test_a_cached_model_loads_without_the_network(move_main):
    move_main(FIRST)
    # A new process, since the hub's client remembers what it has fetched.
    program = """
import os, sys
from dataset_prep.encoders.loading import EncoderSettings, load_model, load_sentence_transformer
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(7))
load_model("own/model", None, EncoderSettings(use_gpu=False))
load_sentence_transformer("own/model", None, "cpu")
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[3], check=True)


def test_a_revision_needs_a_named_model():
    with pytest.raises(ValueError, match=r"Name that in encoder\.model"):
        EncoderSettings(revision=FIRST)


def test_a_prefix_comes_before_each_text_or_piece(tmp_path, project):
    plain = local(tmp_path).encode(["tea", "query: tea"], "texts")
    prefixed = local(tmp_path, prefix="query: ").encode(["tea"], "texts")
    np.testing.assert_allclose(prefixed[0], plain[1], atol=1e-5)
    settings = project.settings(encoder__prefix="q: ", encoder__max_text_bytes=16)
    TextVectors.of(settings).encode(["green tea and jam"], "texts", for_items=True)
    assert project.server.calls[0]["input"] == ["q: green ", "q: tea and jam"]
    e5 = {"model": "intfloat/e5-small-v2"}
    assert EncoderSettings(**e5).text_prefix == "query: "
    assert EncoderSettings(**e5, prefix=None).text_prefix == ""


def test_gpu_id_chooses_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", lambda _, **given: given)
    monkeypatch.setattr(loading, "_has_vocabulary", lambda _: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(loading, "TorchModel", lambda model: model)
    assert load_model(ENGLISH_MODEL, None, EncoderSettings(gpu_id=1))["device"] == "cuda:1"
    with pytest.raises(InputError, match="Set gpu_id below 2"):
        load_model(str(tmp_path), None, EncoderSettings(gpu_id=2))


def test_preparing_maps_no_file_which_windows_could_not_then_move(project):
    maps, is_watching = [], True
    # A hook cannot be removed.
    sys.addaudithook(lambda event, _: is_watching and event == "mmap.__new__" and maps.append(1))
    try:
        _, games = project.prepare()
        assert maps == []
        np.load(games.persona_vectors, "r")
        assert maps == [1]
    finally:
        is_watching = False
