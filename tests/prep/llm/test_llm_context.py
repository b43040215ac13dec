"""A local server with a short context, which cuts a prompt and says nothing."""

import pytest
from generated import generate_domain
from llm_server import data_of, good_reply, is_persona
from llm_support import USERS, project_fixture  # noqa: F401

from dataset_prep.encoders.cached import TextVectors
from dataset_prep.errors import InputError

TITLES = {
    "english": "Deluxe Wooden Board Game for 2-6 Players, Family Edition with Storage Box",
    "chinese": "豪华木制棋盘游戏家庭版带收纳盒适合两到六人" * 2,
}


def tokens(text):
    """A poor tokenizer's: three letters to a token, and a token for each other character."""
    plain = len(text.encode("ascii", "ignore"))
    return plain // 3 + len(text) - plain


def prompt_tokens(body):
    return tokens("".join(body.get("input") or [m["content"] for m in body["messages"]]))


def counting(limit, cut_to=None):
    def script(body):
        status, reply, headers = good_reply(body)
        count = prompt_tokens(body)
        usage = {"prompt_tokens": count if count <= limit else cut_to or limit}
        return status, reply | {"usage": usage}, headers

    return script


def wordy(project, language="english", early=20):
    rows, items = generate_domain("games", 2, users=USERS, items=200, early=early)
    title = TITLES[language]
    project.write(games=(rows, items.assign(title=title + items.item_id, description=title * 5)))
    return {"persona__base_url": project.server.url, "persona__model": "own"}


def descriptions(server):
    return [body for body in server.calls if "messages" in body and not is_persona(body)]


@pytest.mark.parametrize("language", TITLES)
def test_the_description_fits_4096_tokens_with_its_reply(project, language):
    project.server.script = counting(10**6)
    project.prepare(**wordy(project, language))
    body = descriptions(project.server)[-1]
    assert 1500 < prompt_tokens(body) < 4096 - body["max_tokens"]
    assert len(data_of(body)["items"]["rows"]) >= 25


def test_a_stored_description_is_kept_whatever_the_context(project):
    own = wordy(project)
    project.prepare(**own, persona__context_tokens=None)
    assert prompt_tokens(descriptions(project.server)[-1]) > 10_000
    project.server.calls.clear()
    (project.folder / "prepared" / "games" / "personas.jsonl").unlink()
    project.prepare(**own)
    assert project.server.calls == []


def test_openais_models_get_the_whole_sample(project):
    wordy(project)
    project.prepare()
    assert prompt_tokens(descriptions(project.server)[-1]) > 10_000


@pytest.mark.parametrize("cut_to", [4096, 2050])
def test_a_prompt_that_was_cut_is_an_error_and_is_not_stored(project, cut_to):
    own = wordy(project, early=140) | {"persona__history": 140, "persona__concurrency": 1}
    project.server.script = counting(4096, cut_to)
    with pytest.raises(
        InputError, match=f"only {cut_to:,} tokens.*OLLAMA.*12 of 12 users in games"
    ):
        project.prepare(**own)
    project.server.calls.clear()
    project.server.script = counting(16_384)
    project.prepare(**own, persona__context_tokens=16_384)
    assert len(project.server.persona_calls) == USERS and not descriptions(project.server)


def test_a_text_that_the_encoders_server_cut_is_an_error(project):
    project.server.script = counting(256)
    own = {"encoder__base_url": project.server.url, "encoder__model": "own"}
    with pytest.raises(InputError, match=r"only 256 tokens.*encoder\.max_text_bytes"):
        TextVectors.of(project.settings(**own)).encode(
            [TITLES["english"] * 50], "titles", for_items=True
        )
