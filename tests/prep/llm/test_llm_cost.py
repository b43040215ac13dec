"""The dry run, the budget and the report of usage."""

import re

import pytest
from generated import generate_domain
from llm_server import good_reply, is_persona
from llm_support import USERS, project_fixture  # noqa: F401

from dataset_prep.config.service import ChatSettings
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.errors import InputError
from dataset_prep.llm.budget import spending
from dataset_prep.llm.service import Service
from dataset_prep.prepare import forecast_domains, prepared_domains


@pytest.mark.parametrize("flag", ["--dry_run=true", "--dry_run"])
def test_a_dry_run_needs_no_key_and_makes_no_call(project, monkeypatch, flag):
    monkeypatch.delenv("OPENAI_API_KEY")
    result = project.command(flag)
    assert result.exit_code == 0 and project.server.calls == []
    assert re.search(r"Personas \(gpt-6-luna\): 24 calls, [\d,]+ tokens in.*\$0\.00", result.output)
    assert "titles (text-embedding-3-large): 1 call" in result.output
    assert "[system]" in result.output and "Poetry volume" in result.output
    assert not list(project.folder.glob("prepared/*/persona*"))


def test_the_forecast_counts_the_calls_that_are_then_made(project):
    forecast = forecast_domains(project.settings())
    batched = forecast_domains(project.settings(persona__batch=True))
    assert batched.estimates[1].usage.dollars == pytest.approx(
        forecast.estimates[1].usage.dollars / 2
    )
    project.prepare()
    assert forecast.total.calls == len(project.server.calls)
    assert forecast_domains(project.settings()).total.calls == 0


def test_usage_is_reported_from_the_servers_counts(project):
    output = project.command().output
    dollars = 24 * (500 * 0.10 + 200 * 0.50) / 1e6
    assert f"Personas used 24 calls, 12,000 tokens in, 4,800 tokens out, ${dollars:.4f}" in output
    assert "Used in all: 28 calls" in output


def test_work_past_the_budget_is_not_begun(project):
    with pytest.raises(InputError, match=r"needs about \$0\.0\d+ \(28 calls\).*Raise budget"):
        project.prepare(budget=0.001)
    assert project.server.calls == []


def test_the_budget_holds_with_calls_in_flight_when_replies_run_long(project):
    def wordy(body):
        status, reply, headers = good_reply(body)
        usage = {"prompt_tokens": 500, "completion_tokens": 1000}
        return is_persona(body) and (status, reply | {"usage": usage}, headers)

    project.server.script = wordy
    prices = {"persona__input_price": 0, "persona__output_price": 100}
    with pytest.raises(InputError, match=r"budget of \$1.2.*Still without personas"):
        project.prepare(budget=1.2, **prices)
    # Two descriptions at 2 cents, then personas at 10.
    assert len(project.server.persona_calls) == 11
    project.prepare(budget=2, **prices)
    assert len(project.server.persona_calls) == 2 * USERS


def test_an_unpriced_model_needs_a_price_unless_no_key_is_sent(project):
    with pytest.raises(InputError, match=r"persona.input_price and persona.output_price"):
        project.prepare(persona__model="unlisted")
    assert project.server.calls == []
    url = project.server.url
    own = {"persona__model": "own", "encoder__model": "own"}
    project.prepare(budget=0, persona__base_url=url, encoder__base_url=url, **own)
    assert len(project.server.persona_calls) == 2 * USERS


def test_item_texts_draw_on_the_budget_that_the_personas_used(project):
    settings = project.settings()
    with prepared_domains(settings), spending(0) as budget:
        before = budget.spent.dollars
        assert TextVectors.of(settings).encode(["A title"], "titles", for_items=True).shape == (
            1,
            512,
        )
        assert budget.spent.dollars > before > 0
    with pytest.raises(InputError, match="Raise budget"):
        TextVectors.of(project.settings(budget=0)).encode(
            ["Another title"], "titles", for_items=True
        )


def test_a_dry_run_counts_the_refit(project):
    output = project.command("--dry_run", "--refit=true").output
    assert "Personas, to refit (gpt-6-luna): 24 calls" in output
    assert project.server.calls == []


def test_cache_writes_are_charged_at_their_own_price(project):
    def writing(body):
        status, reply, headers = good_reply(body)
        usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cache_write_tokens": 1600}}
        return is_persona(body) and (status, reply | {"usage": usage}, headers)

    project.server.script = writing
    dollars = 24 * (400 * 0.10 + 1600 * 0.125) / 1e6
    assert f"48,000 tokens in, 0 tokens out, ${dollars:.4f}" in project.command().output


@pytest.mark.parametrize(
    "settings, price",
    [
        ({}, 0.125),
        ({"model": "gpt-4o"}, 2.5),
        ({"input_price": 2}, 2.5),
        ({"model": "new", "input_price": 4, "output_price": 1}, 5),
        ({"cache_write_price": 7}, 7),
    ],
)
def test_the_worst_case_writes_the_whole_prompt_to_the_cache(settings, price):
    usage = Service(ChatSettings(**settings), "persona").usage((10**6, 0), batch=False)
    assert usage.dollars == pytest.approx(price)


def test_adding_a_source_prepares_and_pays_for_that_one_only(project):
    before = [(f.record("personas"), f.record("vectors")) for f in project.prepare()]
    events, _ = generate_domain("books", 7, users=5)
    events.to_csv(project.folder / "comics.csv", index=False)
    comics = {"dataset": "comics", "interactions": str(project.folder / "comics.csv")}
    sources = [project.values["source_domain"], comics]
    estimates = forecast_domains(project.settings(source_domain=sources)).estimates
    assert [step.usage.calls for step in estimates[:2]] == [1, 5]
    books, _, games = project.prepare(source_domain=sources)
    assert [(f.record("personas"), f.record("vectors")) for f in (books, games)] == before
