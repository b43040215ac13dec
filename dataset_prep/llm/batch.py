"""A job's requests through the Batch API: half the price, within a day."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import takewhile
from typing import Any

from openai import APIError, APIStatusError, NotFoundError, OpenAI
from openai.types import Batch

from dataset_prep.errors import InputError
from dataset_prep.llm.billing import billing_cure
from dataset_prep.llm.job import Job
from dataset_prep.llm.request import Request, compact_json, parse_json
from dataset_prep.llm.service import Fault, Kind
from dataset_prep.llm.tickets import Ticket, Tickets

log = logging.getLogger("multitap")

MOST_BYTES = 200_000_000
ENDED = ("completed", "expired", "cancelled", "failed")


class Batches:
    """One batch is open at a time, since the service limits the tokens that may be queued."""

    def __init__(self, job: Job, client: OpenAI, tickets: Tickets) -> None:
        self._job = job
        self._tickets = tickets
        self._client_without_retries = client
        # Only the creation of a batch costs money when it is repeated.
        self._client = client.with_options(max_retries=5)

    def run(self) -> None:
        job = self._job
        while job.waiting and not job.stopped:
            requests, content = self._fill()
            if not requests:
                job.stop_for_budget()
                return
            try:
                ticket = self._submit(requests, content)
            except NotFoundError:
                job.stop(
                    f"{job.service.url} has no Batch API. Set {job.service.section}.batch to false."
                )
                return
            for name, fault in self.collect(ticket).items():
                job.fail(requests[name], fault)

    def _fill(self) -> tuple[dict[str, Request], bytes]:
        """As many waiting requests as the limits and the budget allow, and their file."""
        job = self._job
        requests: dict[str, Request] = {}
        lines: list[bytes] = []
        inputs, size, dollars = 0, 0, 0.0
        while job.waiting:
            request = job.waiting[0]
            name = request.order.keys[0]
            entry = {"custom_id": name, "method": "POST", "url": job.endpoint.path}
            line = (compact_json(entry | {"body": request.body}) + "\n").encode()
            inputs += len(request.order.keys)
            size += len(line)
            dollars += job.most_dollars(request, batch=True)
            is_full = inputs > job.service.settings.batch_size or size > MOST_BYTES
            if (lines and is_full) or not job.budget.allows(dollars):
                break
            requests[name] = job.waiting.popleft()
            lines.append(line)
        return requests, b"".join(lines)

    def _submit(self, requests: dict[str, Request], content: bytes) -> Ticket:
        file = self._client.files.create(file=("requests.jsonl", content), purpose="batch")
        orders = {name: request.order for name, request in requests.items()}
        ticket = Ticket(input_file_id=file.id, uploaded_at=file.created_at, orders=orders)
        self._tickets.save(ticket)
        path: Any = self._job.endpoint.path
        try:
            ticket.batch_id = self._client_without_retries.batches.create(
                input_file_id=file.id, endpoint=path, completion_window="24h"
            ).id
        except APIStatusError as error:
            # After a timeout or a server's error the batch may exist, so the ticket stays.
            if error.status_code < 500 and error.status_code != 408:
                self._close(ticket)
            raise
        self._tickets.save(ticket)
        log.info("Submitted %s requests; %s wait", f"{len(orders):,}", len(self._job.waiting))
        return ticket

    def collect(self, ticket: Ticket) -> dict[str, Fault]:
        """Wait for the batch and store its good replies. Returns what the others lack."""
        batch_id = ticket.batch_id or self._find(ticket)
        if batch_id is None:
            self._close(ticket)
            return {}
        log.info("Waiting for the batch %s. If you interrupt, a rerun finds it again.", batch_id)
        try:
            while (batch := self._client.batches.retrieve(batch_id)).status not in ENDED:
                time.sleep(self._job.service.settings.poll_seconds)
            return self._store(ticket, batch)
        except NotFoundError:
            raise InputError(
                f"{self._job.service.url} has no batch {batch_id}, or not its results. Use the key "
                f"that submitted it, or remove {self._tickets.path(ticket)} to pay for it again."
            ) from None

    def _store(self, ticket: Ticket, batch: Batch) -> dict[str, Fault]:
        job = self._job
        unanswered = Fault(Kind.OUTAGE, f"The batch {batch.id} ended as {batch.status}.")
        faults = dict.fromkeys(ticket.orders, unanswered)
        for result in self._results(batch):
            name, response = result["custom_id"], result.get("response")
            if name not in faults:
                continue
            if not response:
                error = result.get("error") or {}
                if billing_cure(0, [str(error.get("code"))], str(error.get("message"))):
                    faults[name] = job.service.fault(HTTPStatus.PAYMENT_REQUIRED, error)
                continue
            status, body = response.get("status_code", 200), response.get("body")
            if status != 200:
                faults[name] = job.service.fault(status, (body or {}).get("error"))
            elif fault := job.take_reply(ticket.orders[name], body, batch=True):
                faults[name] = fault
            else:
                del faults[name]
        self._close(ticket, batch.output_file_id, batch.error_file_id)
        if batch.status == "failed":
            errors = (batch.errors and batch.errors.data) or []
            cause = job.service.quote(errors[0].message if errors else "no reason was given")
            cure = billing_cure(0, [str(error.code) for error in errors], cause) or (
                f"If it was too large for the account, lower {job.service.section}.batch_size."
            )
            job.stop(f"The batch {batch.id} failed: {cause}. {cure}")
        elif batch.status == "cancelled" and faults:
            # Somebody meant the spending to end.
            job.stop(f"The batch {batch.id} was cancelled.")
        return faults

    def _find(self, ticket: Ticket) -> str | None:
        """A kill may have come between the batch's creation and our note of its id."""
        newest_first = self._client.batches.list(limit=100)
        recent = takewhile(lambda batch: batch.created_at >= ticket.uploaded_at, newest_first)
        return next((b.id for b in recent if b.input_file_id == ticket.input_file_id), None)

    def _results(self, batch: Batch) -> Iterator[dict[str, Any]]:
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            with self._client.files.with_streaming_response.content(file_id) as response:
                for line in _lines(response.iter_bytes()):
                    result = parse_json(line)
                    if isinstance(result, dict) and "custom_id" in result:
                        yield result

    def _close(self, ticket: Ticket, *result_files: str | None) -> None:
        self._tickets.discard(ticket)
        # These files hold users' histories, and the service would keep them.
        for file_id in filter(None, (ticket.input_file_id, *result_files)):
            with suppress(APIError):
                self._client.files.delete(file_id)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The SDK's `iter_lines` also breaks at U+2028, which JSON allows inside a string."""
    pieces: list[bytes] = []
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for end in ended:
            yield b"".join([*pieces, end])
            pieces = []
        pieces.append(rest)
    yield b"".join(pieces)
