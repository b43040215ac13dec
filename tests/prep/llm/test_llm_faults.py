"""A server that refuses, errs or limits, and the key that it may be sent."""

import json
import threading
from collections import Counter

import pytest
from llm_server import LLMServer, completion, data_of, error, good_texts, is_persona
from llm_support import KEY, USERS, project_fixture  # noqa: F401

from dataset_prep.errors import InputError
from dataset_prep.llm import pace
from dataset_prep.store.prepared import read_personas
from recbole_multitap.runs.settings import load_settings


@pytest.mark.parametrize(
    "reply, cause",
    [
        (error(401, "invalid_api_key", f"Bad key {KEY}"), "Check the key in OPENAI_API_KEY"),
        (error(404, "model_not_found"), "Check persona.model ('gpt-6-luna')"),
        (error(429, "insufficient_quota"), "quota is spent"),
        (error(429, "billing_not_active"), "Billing is not active"),
        (error(429, "credit_balance_exhausted"), "add credit"),
        (error(429, "api_key_spend_limit_exceeded"), "this key's spend limit"),
        (error(429, "organization_usage_limit_exceeded"), "a higher usage limit"),
        (error(429, "team_limit_exceeded"), "billing settings"),
        (error(400, "invalid_request_error", "Your credit balance is too low"), "add credit"),
        (
            (429, {"error": {"type": "insufficient_quota", "code": "usage_limit_exceeded"}}, {}),
            "billing settings",
        ),
        (error(400, "unsupported_value", "No temperature here"), "No temperature here"),
    ],
)
def test_a_fatal_error_costs_one_call(project, reply, cause):
    project.server.script = lambda body: reply
    result = project.command()
    assert result.exit_code == 1 and cause in result.output and KEY not in result.output
    assert len(project.server.calls) == 1


def test_quota_that_runs_out_midway_keeps_what_was_paid_for(project):
    server = project.server
    server.script = lambda body: len(server.calls) > 7 and error(429, "insufficient_quota")
    with pytest.raises(InputError, match=r"quota is spent.*7 of 12 users in books, 12 of 12"):
        project.prepare(persona__concurrency=1)
    server.script = lambda body: None
    project.prepare()
    assert len(server.persona_calls) == 2 * USERS + 1


BAD_REPLIES = [
    lambda body: completion(None, refusal="I would rather not."),
    lambda body: completion(json.dumps(good_texts(body)), "content_filter"),
    lambda body: completion(json.dumps(good_texts(body)), "length"),
    lambda body: completion("Here is your persona."),
    lambda body: completion(json.dumps({"price": "Only one."})),
    lambda body: completion(json.dumps(good_texts(body) | {"extra": "One more."})),
    lambda body: completion(json.dumps(good_texts(body) | {"price": " "})),
    lambda body: completion(json.dumps(good_texts(body) | {"price": 3})),
    lambda body: completion(json.dumps(good_texts(body) | {"price": "19.99"})),
    lambda body: completion(json.dumps(good_texts(body) | {"price": "Half \ud83d"})),
    lambda body: (200, {"choices": []}, {}),
    lambda body: (200, b"<html>A proxy's page</html>", {"Content-Type": "text/html"}),
    lambda body: error(503, "overloaded"),
    lambda body: "drop",
]


def test_every_kind_of_bad_reply_is_asked_again(project):
    server, seen = project.server, []

    def script(body):
        if is_persona(body) and body not in seen and len(seen) < len(BAD_REPLIES):
            seen.append(body)
            return BAD_REPLIES[len(seen) - 1](body)
        return completion(f"```json\n{json.dumps(good_texts(body))}\n```")

    server.script = lambda body: "messages" in body and script(body)
    folders = project.prepare(persona__concurrency=1)
    assert len(server.persona_calls) == 2 * USERS + len(BAD_REPLIES)
    written = [personas for folder in folders for personas in read_personas(folder).personas]
    assert all(personas in map(good_texts, server.persona_calls) for personas in written)


@pytest.mark.parametrize(
    "reply, cause",
    [
        (completion(None, refusal="No."), "refused"),
        (completion('{"price": "He', "length"), "raise persona.max_tokens"),
        (error(400, "context_length_exceeded", "Too long"), "Too long"),
    ],
)
def test_users_left_without_personas_are_counted_and_the_rest_kept(project, reply, cause):
    server = project.server

    def is_unlucky(body):
        return is_persona(body) and data_of(body)["history"]["rows"][0][1] == "Racing"

    server.script = lambda body: is_unlucky(body) and reply
    result = project.command()
    attempts = Counter(json.dumps(body) for body in server.calls if is_unlucky(body))
    assert set(attempts.values()) == {3}
    assert result.exit_code == 1 and cause in result.output
    assert f"0 of 12 users in books, {len(attempts)} of 12 users in games" in result.output
    assert not list(project.folder.glob("prepared/games/persona*"))
    server.calls.clear()
    server.script = lambda body: None
    project.prepare()
    assert len(server.persona_calls) == len(attempts)


def test_a_model_that_never_answers_well_is_given_up_early(project):
    project.server.script = lambda body: is_persona(body) and completion("Words.")
    with pytest.raises(InputError, match="No reply was usable"):
        project.prepare(persona__concurrency=1)
    assert len(project.server.persona_calls) == 30


def test_rate_limits_use_up_no_attempts(project):
    server, slots = project.server, threading.Semaphore(2)
    limited = error(429, "rate_limit_exceeded", headers={"Retry-After": "0.01"})

    def script(body):
        if not slots.acquire(blocking=False):
            return limited
        threading.Timer(0.02, slots.release).start()
        return None

    server.script = script
    result = project.command(persona__attempts=1)
    assert result.exit_code == 0 and "Slowing down" in result.output
    server.script = lambda body: limited
    with pytest.raises(InputError, match=r"429.*Try again later"):
        project.prepare(persona__temperature=0)


def test_the_window_halves_once_a_setback_waits_as_told_and_recovers(monkeypatch):
    monkeypatch.setattr(pace.time, "monotonic", lambda: 100.0)
    paced = pace.Pace(64)
    paced.speed_up()
    for _ in range(64):
        assert paced.slow_down(99.0, 7.0, reached=True)
    assert (paced.window, paced.pause) == (32, 7.0)
    for _ in range(2000):
        paced.speed_up()
    assert paced.window == 64
    assert not paced.slow_down(100.0, 3600.0, reached=True)


def test_a_server_that_never_answers_is_named(project):
    project.server.script = lambda body: "drop"
    with pytest.raises(InputError, match=r"gave no answer.*persona.base_url"):
        project.prepare()
    assert len(project.server.calls) == 3


def test_a_key_alone_switches_nothing_on(project):
    settings = load_settings((), project.values)
    assert (settings.persona.writer, settings.encoder.provider) == ("template", "local")


def test_a_missing_key_is_told_before_anything_is_spent(project):
    with pytest.raises(InputError, match="OTHER_KEY holds no usable key"):
        project.prepare(encoder__api_key_env="OTHER_KEY")
    assert project.server.calls == []


def test_the_key_reaches_no_file_log_or_settings(project):
    result = project.command()
    assert {headers["Authorization"] for headers in project.server.headers_seen} == {
        f"Bearer {KEY}"
    }
    assert KEY not in result.output + project.settings().model_dump_json()
    files = [path for path in project.folder.rglob("*") if path.is_file()]
    assert files and not any(KEY.encode() in path.read_bytes() for path in files)


def test_another_server_gets_only_the_key_that_is_named_for_it(project, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Key: {KEY}")
    monkeypatch.setenv("OTHER_KEY", "other")
    with LLMServer() as other:
        project.prepare(
            persona__base_url=other.url,
            encoder__base_url=other.url,
            encoder__api_key_env="OTHER_KEY",
        )
    sent = {headers["Authorization"] for headers in other.headers_seen}
    assert sent == {"Bearer none", "Bearer other"} and project.server.calls == []
    assert not any(KEY in str(headers) for headers in other.headers_seen)


@pytest.mark.parametrize(
    "setting",
    [
        "--persona.base_url=http://me:hunter2@127.0.0.1:{port}/v1",
        "--encoder.base_url=http://127.0.0.1:{port}/v1?key=hunter2",
        "--persona.base_url=hunter2",
        "--persona.api_key_env=sk-hunter2",
        "--persona.api_key=hunter2",
    ],
)
def test_a_secret_is_refused_as_a_setting_and_not_repeated(project, setting):
    result = project.command(setting.format(port=project.server.server_port))
    assert result.exit_code == 1 and "hunter2" not in result.output
    assert setting[2:].partition("=")[0] in result.output
