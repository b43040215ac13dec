"""The paper's writer: an LLM describes each domain (Eq. 18), then each user (Eq. 9)."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dataset_prep.config.preparation import PrepSettings
from dataset_prep.errors import InputError
from dataset_prep.llm import chat
from dataset_prep.llm.budget import spending
from dataset_prep.llm.chat import Question
from dataset_prep.llm.fetch import Estimate, Step, estimate, fetch
from dataset_prep.llm.service import Service
from dataset_prep.llm.tokens import BYTES_A_TOKEN
from dataset_prep.personas import questions
from dataset_prep.personas.database import CRITERIA
from dataset_prep.personas.evidence import SINGLE, Evidence, Writing
from dataset_prep.personas.questions import DESCRIPTION, Questions
from dataset_prep.store.cache import Cache
from dataset_prep.store.files import fingerprint

_DECISIVE_SETTINGS = {
    *("writer", "style", "item_statistics", "history"),
    *("temperature", "description_temperature", "response_format"),
}


@dataclass(frozen=True)
class Preview:
    """In `writings`, a text that is yet to be written is a placeholder of the likely length."""

    writings: list[Writing]
    estimates: list[Estimate]
    sample: Question | None


class LLMWriter:
    def __init__(self, settings: PrepSettings) -> None:
        self._settings = settings
        self._persona = persona = settings.persona
        self._questions = Questions(persona)
        self._service = Service(persona, "persona")
        self.identity: dict[str, Any] = {
            **persona.model_dump(include=_DECISIVE_SETTINGS),
            **chat.model_parameters(persona),
            "url": persona.url,
            "prompts": fingerprint(self._questions.prompts),
            "revision": questions.REVISION,
        }

    def write(self, domains: Sequence[Evidence]) -> list[Writing]:
        """All domains share each step, so that one batch can serve them."""
        with self._cache() as cache:
            about_domains = [self._questions.about_domain(domain) for domain in domains]
            if cause := self._fetch(self._description_step(about_domains), cache):
                raise InputError(f"{cause} No persona can be written without a domain description.")
            descriptions, about_users = self._ask_users(domains, about_domains, cache)
            if cause := self._fetch(self._persona_step(about_users), cache):
                lacking = ", ".join(
                    f"{sum(self._key(question) not in cache for question in asked.values()):,} "
                    f"of {len(domain.database):,} users in {domain.name}"
                    for domain, asked in zip(domains, about_users, strict=True)
                )
                raise InputError(
                    f"{cause} Still without personas: {lacking}. The others are stored, and a "
                    "rerun asks only for these."
                )
            return self._assemble(domains, descriptions, about_users, cache)

    def preview(self, domains: Sequence[Evidence]) -> Preview:
        """What `write` would ask and give. It makes no call."""
        with self._cache() as cache:
            about_domains = [self._questions.about_domain(domain) for domain in domains]
            descriptions, about_users = self._ask_users(domains, about_domains, cache)
            steps = self._description_step(about_domains), self._persona_step(about_users)
            return Preview(
                self._assemble(domains, descriptions, about_users, cache),
                [estimate(step, cache, self._settings.cache_path) for step in steps],
                next((question for asked in about_users for question in asked.values()), None),
            )

    def _ask_users(
        self, domains: Sequence[Evidence], about_domains: list[Question], cache: Cache
    ) -> tuple[list[str], list[dict[str, Question]]]:
        descriptions = [self._texts(question, cache)[DESCRIPTION] for question in about_domains]
        pairs = zip(domains, descriptions, strict=True)
        return descriptions, [self._about_users(*pair, cache) for pair in pairs]

    def _about_users(self, domain: Evidence, description: str, cache: Cache) -> dict[str, Question]:
        """A user whose own levels are the same keeps the reply that release 0.2.0 paid for, though
        an item in the history had another price level then."""
        asked = self._questions.about_users(domain, description)
        earlier = domain.with_mid_rank_prices()
        if earlier is None:
            return asked
        return asked | {
            user: question
            for user, question in self._questions.about_users(earlier, description).items()
            if question != asked[user]
            and self._key(question) in cache
            and self._key(asked[user]) not in cache
        }

    def _assemble(
        self,
        domains: Sequence[Evidence],
        descriptions: list[str],
        about_users: list[dict[str, Question]],
        cache: Cache,
    ) -> list[Writing]:
        masked = dict.fromkeys(CRITERIA if self._persona.style == "multi" else [SINGLE])
        writings = []
        for domain, description, asked in zip(domains, descriptions, about_users, strict=True):
            texts = {user: self._texts(question, cache) for user, question in asked.items()}
            personas = {user: masked | texts.get(user, {}) for user in domain.database}
            writings.append(Writing(description, personas))
        return writings

    def _cache(self) -> Cache:
        return Cache(self._settings.cache_path / "replies.sqlite", chat.is_reply)

    def _texts(self, question: Question, cache: Cache) -> dict[str, str]:
        """The stored reply. Only a preview meets a question without one."""
        key = self._key(question)
        if (reply := cache.get(key)) is not None:
            return json.loads(reply)
        length = round(chat.LIKELY_TOKENS_A_TEXT * BYTES_A_TOKEN)
        return {
            name: f"({name} {key[:16]}, yet to be written) ".ljust(length, ".")
            for name in question.fields
        }

    def _description_step(self, asked: list[Question]) -> Step:
        # Two calls are not worth a day's wait for a batch.
        return self._step("Domain descriptions", asked, batch=False)

    def _persona_step(self, about_users: list[dict[str, Question]]) -> Step:
        asked = (question for by_user in about_users for question in by_user.values())
        return self._step("Personas", asked, batch=self._persona.batch)

    def _step(self, label: str, asked: Iterable[Question], *, batch: bool) -> Step:
        by_key = {self._key(question): question for question in asked}
        return Step(
            label,
            self._service,
            chat.CHAT,
            list(by_key),
            lambda keys: (chat.chat_request(by_key[key], self._persona) for key in keys),
            batch,
        )

    def _key(self, question: Question) -> str:
        return chat.question_key(question, self._persona)

    def _fetch(self, step: Step, cache: Cache) -> str | None:
        settings = self._settings
        with spending(settings.budget) as budget:
            return fetch(step, cache, settings.cache_path, budget, settings.show_progress)
