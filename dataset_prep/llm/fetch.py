"""Getting into the cache what it lacks, by direct calls or in batches."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from dataset_prep.llm.budget import Budget, Usage
from dataset_prep.llm.job import Job
from dataset_prep.llm.request import Endpoint, Request
from dataset_prep.llm.service import Service
from dataset_prep.llm.tickets import Tickets
from dataset_prep.store.cache import Cache

log = logging.getLogger("multitap")


@dataclass(frozen=True)
class Step:
    """The cache keys that one step needs. `requests` makes the calls for any list of them."""

    label: str
    service: Service
    endpoint: Endpoint
    keys: list[str]
    requests: Callable[[list[str]], Iterable[Request]]
    batch: bool

    def missing(self, cache: Cache) -> list[str]:
        return [key for key in self.keys if key not in cache]


@dataclass(frozen=True)
class Estimate:
    label: str
    service: Service
    usage: Usage


def estimate(step: Step, cache: Cache, cache_path: Path) -> Estimate:
    """The likely cost of what is neither stored nor in a submitted batch. It makes no call."""
    missing = step.missing(cache)
    submitted = {key for ticket in Tickets(cache_path).covering(missing) for key in ticket.keys}
    requests = step.requests([key for key in missing if key not in submitted])
    usages = (step.service.usage(r.order.likely_tokens, batch=step.batch) for r in requests)
    return Estimate(step.label, step.service, sum(usages, Usage()))


def fetch(
    step: Step, cache: Cache, cache_path: Path, budget: Budget, show_progress: bool
) -> str | None:
    """Store a value for each of the step's keys. If some have none, returns the reason."""
    missing = step.missing(cache)
    if not missing:
        return None
    # The SDK takes a second to import, which a run with nothing to ask is spared.
    from openai import APIError

    from dataset_prep.llm.batch import Batches
    from dataset_prep.llm.direct import DirectCalls

    tickets = Tickets(cache_path)
    bar = tqdm(total=len(missing), desc=step.label, disable=not show_progress or None, leave=False)
    with bar, step.service.connect() as client:
        job = Job(step.service, step.endpoint, cache, budget, bar)
        batches = Batches(job, client, tickets)
        try:
            # An earlier run's batches are paid for, whether or not this run uses batches.
            for ticket in tickets.covering(missing):
                batches.collect(ticket)
            job.waiting.extend(step.requests(step.missing(cache)))
            (batches if step.batch else DirectCalls(job, client)).run()
        except APIError as error:
            job.stop(step.service.explain(error).message)
        finally:
            if job.usage.calls:
                log.info("%s used %s", step.label, job.usage)
    if not step.missing(cache):
        return None
    if job.shortfall is None:
        raise cache.lost_entry()
    return job.shortfall
