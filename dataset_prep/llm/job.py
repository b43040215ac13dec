"""The state of one step's calls: what is left to send, what it has cost, and why it stopped."""

from collections import Counter, deque
from typing import Any

from tqdm.auto import tqdm

from dataset_prep.errors import InputError
from dataset_prep.llm.budget import Budget, Usage
from dataset_prep.llm.request import BadReply, Endpoint, Order, Request
from dataset_prep.llm.service import Fault, Kind, Service
from dataset_prep.store.cache import Cache

# With this many requests given up and none good, the model cannot do the task at all.
HOPELESS = 10


class Job:
    """Only the thread that made a job touches it."""

    def __init__(
        self, service: Service, endpoint: Endpoint, cache: Cache, budget: Budget, bar: tqdm
    ) -> None:
        self.service = service
        self.endpoint = endpoint
        self.cache = cache
        self.budget = budget
        self.waiting: deque[Request] = deque()
        self.usage = Usage()
        self.stopped: str | None = None
        self._bar = bar
        self._stored = 0
        self._failures: Counter[str] = Counter()
        self._given_up: list[str] = []

    def take_reply(self, order: Order, reply: Any, *, batch: bool) -> Fault | None:
        """Charge for a reply and store it, or say what is wrong with it."""
        tokens = _reported_tokens(reply)
        self.charge(tokens or order.likely_tokens, batch=batch, written=_cache_writes(reply))
        if tokens and any(start <= tokens[0] < end for start, end in order.counts_if_cut):
            return Fault(
                Kind.FATAL,
                f"{self.service.url} read only {tokens[0]:,} tokens of a longer input, so its "
                f"reply was not stored. {self.endpoint.cure_if_cut}",
            )
        try:
            values = self.endpoint.read(reply, order)
        except BadReply as problem:
            return Fault(Kind.BAD_INPUT, str(problem))
        except InputError as error:
            return Fault(Kind.FATAL, str(error))
        self.cache.put(dict(zip(order.keys, values, strict=True)))
        self._stored += 1
        self._bar.update(len(values))
        return None

    def charge(self, tokens: tuple[int, int], *, batch: bool, written: int | None = None) -> None:
        """Count one call against the budget. The arguments are those of `Service.usage`."""
        usage = self.service.usage(tokens, batch=batch, written=written)
        self.usage += usage
        self.budget.spent += usage

    def most_dollars(self, request: Request, *, batch: bool) -> float:
        return self.service.usage(request.order.most_tokens, batch=batch).dollars

    def fail(self, request: Request, fault: Fault) -> None:
        """Stop the job, or queue the request again while it has attempts left."""
        if fault.kind is Kind.FATAL or (fault.kind is Kind.REJECTED and not self._stored):
            self.stop(fault.message)
            return
        name = request.order.keys[0]
        self._failures[name] += 1
        if self._failures[name] < self.service.settings.attempts:
            self.waiting.appendleft(request)
            return
        self._given_up.append(fault.message)
        if len(self._given_up) >= HOPELESS and not self._stored:
            self.stop(f"No reply was usable. {self.shortfall}")

    def stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause

    def stop_for_budget(self) -> None:
        self.stop(
            f"The next call could pass the budget of ${self.budget.limit:g}, of which "
            f"${self.budget.spent.dollars:,.4f} is spent. Raise budget."
        )

    @property
    def shortfall(self) -> str | None:
        """Why some requests have no stored reply."""
        if self.stopped or not self._given_up:
            return self.stopped
        commonest, _ = Counter(self._given_up).most_common(1)[0]
        limit = f"{self.service.section}.attempts ({self.service.settings.attempts})"
        return f"Some requests used up {limit}. {commonest}"


def _cache_writes(reply: Any) -> int | None:
    try:
        return max(int(reply["usage"]["prompt_tokens_details"]["cache_write_tokens"]), 0)
    except (KeyError, TypeError, ValueError):
        return None


def _reported_tokens(reply: Any) -> tuple[int, int] | None:
    try:
        usage = reply["usage"]
        tokens = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
    except (KeyError, TypeError, ValueError):
        return None
    # Some servers report zeros, which would let spending pass unseen.
    return tokens if tokens[0] > 0 else None
