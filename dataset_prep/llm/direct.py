"""A job's requests as concurrent calls."""

import logging
import time
from dataclasses import dataclass
from operator import attrgetter
from queue import Empty, SimpleQueue
from threading import Thread

from openai import APIError, OpenAI

from dataset_prep.llm.job import Job
from dataset_prep.llm.pace import Pace
from dataset_prep.llm.request import Request, parse_json
from dataset_prep.llm.service import Fault, Kind

log = logging.getLogger("multitap")


@dataclass(frozen=True, eq=False)
class _Call:
    request: Request
    most_dollars: float
    sent_at: float


class DirectCalls:
    """Threads only wait on the network. They serve in a notebook too, where asyncio would not."""

    def __init__(self, job: Job, client: OpenAI) -> None:
        self._job = job
        self._create = attrgetter(job.endpoint.resource)(client).with_raw_response.create
        self._pace = Pace(job.service.settings.concurrency)
        self._in_flight: set[_Call] = set()
        self._finished: SimpleQueue[tuple[_Call, bytes | Exception]] = SimpleQueue()
        self._has_slowed = False

    def run(self) -> None:
        try:
            self._loop()
        except KeyboardInterrupt:
            log.warning("Storing the replies in flight. Interrupt again to abandon them.")
            self._job.stop("Interrupted.")
            self._loop()
            raise

    def _loop(self) -> None:
        """Calls in flight are paid for, so they are awaited even once the job has stopped."""
        job = self._job
        while self._in_flight or (job.waiting and not job.stopped):
            self._send_what_fits()
            if job.stopped and not self._in_flight:
                return
            try:
                # A wait with no end cannot be interrupted on Windows.
                call, outcome = self._finished.get(timeout=min(self._pace.pause or 1.0, 1.0))
            except Empty:
                continue
            self._in_flight.remove(call)
            self._settle(call, outcome)

    def _send_what_fits(self) -> None:
        job, pace = self._job, self._pace
        while job.waiting and len(self._in_flight) < pace.window:
            if job.stopped or pace.pause:
                return
            most = job.most_dollars(job.waiting[0], batch=False)
            if not job.budget.allows(most + sum(call.most_dollars for call in self._in_flight)):
                if not self._in_flight:
                    job.stop_for_budget()
                return
            call = _Call(job.waiting.popleft(), most, time.monotonic())
            # A daemon, so that a second interrupt need not wait for it.
            Thread(target=self._call, args=[call], daemon=True).start()
            self._in_flight.add(call)

    def _call(self, call: _Call) -> None:
        try:
            self._finished.put((call, self._create(**call.request.body).content))
        except Exception as error:
            self._finished.put((call, error))

    def _settle(self, call: _Call, outcome: bytes | Exception) -> None:
        job = self._job
        if isinstance(outcome, APIError):
            self._turned_away(call, job.service.explain(outcome))
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            self._pace.speed_up()
            if fault := job.take_reply(call.request.order, parse_json(outcome), batch=False):
                job.fail(call.request, fault)

    def _turned_away(self, call: _Call, fault: Fault) -> None:
        job, is_limit = self._job, fault.kind is Kind.RATE_LIMIT
        if fault.maybe_billed and self._pace.answered:
            # The reply that was lost may have been as long as any.
            job.charge(call.request.order.most_tokens, batch=False)
        is_passing = is_limit or fault.kind is Kind.OUTAGE
        if is_passing and not self._pace.slow_down(
            call.sent_at, fault.retry_after, reached=not fault.maybe_billed
        ):
            job.stop(fault.message)
        if not is_limit:
            job.fail(call.request, fault)
            return
        # A rate limit is no fault of the request, and uses none of its attempts.
        job.waiting.appendleft(call.request)
        if not self._has_slowed:
            log.info("Slowing down for the rate limit of %s", job.service.url)
        self._has_slowed = True
