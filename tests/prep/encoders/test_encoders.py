"""Texts to vectors, on this machine and through a server."""

import numpy as np
import pytest
from llm_server import OWN_WIDTH, good_reply, vector_for
from llm_support import project_fixture  # noqa: F401

from dataset_prep.config.encoder import ENGLISH_MODEL, EncoderSettings
from dataset_prep.encoders.bert.model import OnnxBert
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.encoders.loading import load_sentence_transformer
from dataset_prep.errors import InputError
from dataset_prep.store.prepared import read_personas, read_vectors

FILLER = "The shelf holds many ordinary things. " * 60


def local(folder, **settings):
    return TextVectors(EncoderSettings(use_gpu=False, **settings), folder, False)


def remote(project, **settings):
    chosen = {"provider": "openai", "model": "own", "base_url": project.server.url} | settings
    return TextVectors(EncoderSettings(**chosen), project.folder, False)


@pytest.fixture(scope="module")
def reference():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(ENGLISH_MODEL, device="cpu")


def test_each_distinct_text_is_encoded_once(tmp_path, monkeypatch, reference):
    expected = reference.encode(["tea", "green tea", "tea"], normalize_embeddings=True)
    seen, encode = [], OnnxBert.encode

    def recording(model, texts):
        seen.extend(texts)
        return encode(model, texts)

    monkeypatch.setattr(OnnxBert, "encode", recording)
    first = local(tmp_path, exact=True).encode(["tea", "green tea", "tea"], "texts")
    second = local(tmp_path, exact=True).encode(["coffee", "tea"], "texts")
    assert seen == ["tea", "green tea", "coffee"]
    np.testing.assert_allclose(first, expected, atol=1e-5)
    np.testing.assert_array_equal(second[1], first[0])


def test_the_end_of_a_long_text_matters(tmp_path, reference):
    texts = [FILLER + f"This person loves {what}. " * 20 for what in ("violins", "football")]
    np.testing.assert_allclose(*reference.encode(texts), atol=1e-5)
    violins, football, probe = local(tmp_path).encode([*texts, "violins"], "texts")
    assert violins @ probe > football @ probe + 0.02


def test_a_folder_is_a_model_and_loads_quietly(tmp_path, reference, capfd):
    from transformers.utils import logging

    reference.save(str(tmp_path / "model"), create_model_card=False)
    capfd.readouterr()
    encoder = local(tmp_path, model=str(tmp_path / "model"))
    vectors = encoder.encode(["tea"], "texts")
    load_sentence_transformer(str(tmp_path / "model"), None, "cpu")
    assert "Loading weights" not in capfd.readouterr().err
    assert logging.set_tqdm_hook(None) is None
    assert vectors[0] @ reference.encode("tea") > 0.997
    (tmp_path / "model" / "model.safetensors").write_bytes(b"trained further")
    changed = local(tmp_path, model=str(tmp_path / "model"))
    with pytest.raises(InputError, match="did not load"):
        changed.encode(["tea"], "texts")


def test_a_bad_model_name_names_the_setting(tmp_path):
    with pytest.raises(InputError, match=r"'no/such/model' did not load.*encoder\.model"):
        local(tmp_path, model="no/such/model").encode(["tea"], "texts")


def test_writer_and_encoder_are_chosen_independently(project):
    books, _ = project.prepare(persona__writer="template")
    assert set(read_personas(books).writer) == {"template"}
    assert project.server.calls and all("input" in body for body in project.server.calls)
    project.server.calls.clear()
    books, _ = project.prepare(encoder__provider="local")
    assert project.server.calls and all("messages" in body for body in project.server.calls)
    assert read_vectors(books)[0].table.shape[1] == 384


def test_vectors_are_matched_by_index_and_asked_for_once(project):
    texts = [f"text {number}" for number in range(2100)]
    vectors = remote(project, texts_a_request=2048).encode(texts, "texts")
    np.testing.assert_allclose(vectors, [vector_for(text) for text in texts], atol=1e-6)
    remote(project).encode(["new", *texts], "texts")
    assert [len(body["input"]) for body in project.server.calls] == [2048, 52, 1]
    assert "dimensions" not in project.server.calls[0]


def test_long_and_empty_texts_keep_within_the_services_limits(project):
    texts = ["", " ", "語" * 9000, *(f"{number} " + "w" * 7000 for number in range(50))]
    texts += [FILLER * 5 + ending for ending in ("Violins.", "Football.")]
    vectors = remote(project).encode(texts, "texts")
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    assert len(project.server.calls) == 2 and not np.allclose(vectors[-1], vectors[-2])


def test_a_server_that_ignores_the_width_is_stopped_at_once(project):
    project.server.script = lambda body: good_reply({"input": body["input"]})
    with pytest.raises(InputError, match=f"{OWN_WIDTH} wide, not the 64.*to null"):
        remote(project, dimensions=64, texts_a_request=1).encode(["a", "b"], "texts")
    assert len(project.server.calls) == 1


def test_two_widths_under_one_name_are_refused(project):
    remote(project).encode(["a"], "texts")
    project.server.script = lambda body: good_reply(body | {"dimensions": 8})
    with pytest.raises(InputError, match=f"{OWN_WIDTH} and 8 wide"):
        remote(project).encode(["a", "b"], "texts")


@pytest.mark.parametrize(
    "entries",
    [
        [(0, [1, 0])],
        [(0, [1, 0]), (0, [0, 1])],
        [(0, [1, 0]), (1, [0, 0])],
        [(0, [1, 0]), (1, [float("nan"), 1])],
        [(0, [1, 0]), (1, [1])],
    ],
)
def test_a_faulty_reply_is_never_stored(project, entries):
    def reply(entries):
        return 200, {"data": [{"index": i, "embedding": vector} for i, vector in entries]}, {}

    project.server.script = lambda body: reply(entries)
    with pytest.raises(InputError, match="Still without vectors: 2 of 2"):
        remote(project).encode(["a", "b"], "texts")
    project.server.script = lambda body: reply([(1, [0, 2]), (0, [3, 0])])
    np.testing.assert_array_equal(remote(project).encode(["a", "b"], "texts"), np.eye(2))
