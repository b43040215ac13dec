"""The Batch API: partial results, limits, and batches that outlive their process."""

import json

import pytest
from llm_server import completion, error, good_texts, is_persona
from llm_support import USERS, project_fixture  # noqa: F401

from dataset_prep.errors import InputError
from dataset_prep.llm import batch
from dataset_prep.prepare import forecast_domains


def sizes(server):
    return [found["size"] for found in server.batches.values()]


def test_batches_give_what_direct_calls_give_at_half_the_price(project, tmp_path):
    direct = project.prepare(data_path=str(tmp_path / "direct"))
    result = project.command(persona__batch=True, encoder__batch=True)
    assert "Personas used 24 calls, 12,000 tokens in, 4,800 tokens out, $0.0018" in result.output
    assert sizes(project.server) == [2 * USERS, 1, 1, 1] and project.server.files == {}
    for ours, theirs in zip(project.prepare(), direct, strict=True):
        for name in ("personas", "persona_vectors", "item_vectors"):
            assert getattr(ours, name).read_bytes() == getattr(theirs, name).read_bytes()


@pytest.mark.parametrize("ending", ["completed", "expired"])
def test_only_what_a_partial_batch_lacks_is_sent_again(project, ending):
    server = project.server
    faults = ["drop", error(500, "server_error"), completion("{", "length")]
    server.endings = [ending]
    server.script = lambda body: is_persona(body) and faults and faults.pop()
    project.prepare(persona__batch=True)
    assert sizes(server) == [2 * USERS, 3]


def test_a_line_separator_inside_a_reply_is_kept(project):
    def script(body):
        texts = dict.fromkeys(good_texts(body), "One.\u2028Two.")
        return completion(json.dumps(texts, ensure_ascii=False))

    project.server.script = lambda body: is_persona(body) and script(body)
    books, _ = project.prepare(persona__batch=True)
    assert "One.\u2028Two." in books.personas.read_text(encoding="utf-8")


def test_a_cancelled_batch_keeps_its_results_and_is_not_resubmitted(project):
    server = project.server
    server.endings = ["cancelled"]
    server.script = lambda body: len(server.persona_calls) > 20 and "drop"
    with pytest.raises(InputError, match=r"cancelled.*4 of 12 users in books, 0 of 12"):
        project.prepare(persona__batch=True)
    assert sizes(server) == [2 * USERS]


def test_a_failed_batch_tells_why(project):
    project.server.endings = ["failed"]
    with pytest.raises(InputError, match=r"Too many queued.*persona.batch_size"):
        project.prepare(persona__batch=True)
    project.prepare(persona__batch=True, persona__batch_size=10)
    assert sizes(project.server) == [24, 10, 10, 4]


def test_a_batch_keeps_within_the_file_size_and_the_budget(project, monkeypatch):
    prices = {"persona__input_price": 0, "persona__output_price": 100}
    project.prepare(persona__batch=True, budget=0.6, **prices)
    # 4 cents went on descriptions, and a reply could cost 5.
    assert sizes(project.server)[0] == 11
    project.server.batches.clear()
    monkeypatch.setattr(batch, "MOST_BYTES", 30_000)
    project.prepare(persona__batch=True, persona__temperature=0)
    assert len(sizes(project.server)) > 1 and sum(sizes(project.server)) == 2 * USERS


def test_a_killed_run_finds_its_batch_again_even_with_batches_off(project):
    server = project.server
    server.hold_batches = True
    with project.start(persona__batch=True) as process:
        assert server.polled.wait(60)
        process.kill()
    assert forecast_domains(project.settings()).estimates[1].usage.calls == 0
    server.hold_batches = False
    project.prepare()
    assert len(server.persona_calls) == 2 * USERS
    assert not list(project.folder.glob("prepared/_cache/batches/*"))


def submit_unconfirmed(project):
    project.server.drop_batch_creation = True
    with pytest.raises(InputError, match="gave no answer"):
        project.prepare(persona__batch=True)
    project.server.drop_batch_creation = False


def test_a_batch_whose_creation_went_unconfirmed_is_found(project):
    submit_unconfirmed(project)
    project.prepare(persona__batch=True)
    assert sizes(project.server) == [2 * USERS]


def test_a_batch_that_was_never_created_is_submitted(project):
    submit_unconfirmed(project)
    project.server.batches.clear()
    project.prepare(persona__batch=True)
    assert sizes(project.server) == [2 * USERS]


def test_lost_results_or_a_newer_ticket_are_not_paid_for_unasked(project):
    submit_unconfirmed(project)
    project.server.files.clear()
    with pytest.raises(InputError, match=r"has no batch batch-0.*remove .*\.json"):
        project.prepare(persona__batch=True)
    (ticket,) = project.folder.glob("prepared/_cache/batches/*")
    ticket.write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        project.prepare(persona__batch=True)
    assert sizes(project.server) == [2 * USERS]


def test_a_server_without_batches_says_so_and_then_serves_directly(project):
    server, route = project.server, project.server.route
    server.route = lambda method, path, content: (
        error(404, "not_found") if path == "batches" else route(method, path, content)
    )
    with pytest.raises(InputError, match=r"no Batch API\. Set persona\.batch to false"):
        project.prepare(persona__batch=True)
    project.prepare()
    assert len(server.persona_calls) == 2 * USERS


def test_a_batch_that_fails_for_money_says_so(project):
    project.server.endings = ["failed"]
    project.server.batch_error = {"code": "project_spend_limit_exceeded", "message": "No."}
    with pytest.raises(InputError, match="spend limit of the key's project"):
        project.prepare(persona__batch=True)
