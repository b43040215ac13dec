"""Notes on disk of submitted batches, by which a later process finds them again."""

from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from dataset_prep.errors import InputError
from dataset_prep.llm.request import Order, parse_json
from dataset_prep.store.files import check_format, fingerprint, write_json

FORMAT_VERSION = 1


class Ticket(BaseModel):
    """It is saved before the batch is created, and `batch_id` is added after."""

    format_version: int = FORMAT_VERSION
    input_file_id: str
    uploaded_at: int
    batch_id: str | None = None
    # By each request's custom_id.
    orders: dict[str, Order]

    @property
    def keys(self) -> set[str]:
        return {key for order in self.orders.values() for key in order.keys}


class Tickets:
    def __init__(self, cache_path: Path) -> None:
        self._folder = cache_path / "batches"

    def path(self, ticket: Ticket) -> Path:
        return self._folder / f"{fingerprint(ticket.input_file_id)[:16]}.json"

    def save(self, ticket: Ticket) -> None:
        write_json(self.path(ticket), ticket.model_dump())

    def discard(self, ticket: Ticket) -> None:
        self.path(ticket).unlink()

    def covering(self, keys: Collection[str]) -> Iterator[Ticket]:
        """The batches that were asked for any of `keys`."""
        for path in sorted(self._folder.glob("[0-9a-f]" * 16 + ".json")):
            content = parse_json(path.read_bytes())
            try:
                check_format(content["format_version"], FORMAT_VERSION, path)
                ticket = Ticket.model_validate(content)
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"{path} is damaged. Restore it, or remove it to pay for its batch again."
                ) from None
            if not ticket.keys.isdisjoint(keys):
                yield ticket
