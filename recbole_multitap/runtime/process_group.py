"""The processes of one `torchrun` job. Outside one, the group is this process alone.

Every process runs the same code on the same batches, and takes its `share` of the heavy parts.
Only rank 0 writes a run, or pays for anything.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dataset_prep.errors import InputError
from recbole_multitap.config.settings import Settings

T = TypeVar("T")

# The others wait while rank 0 downloads, or while an LLM's batch is open.
_PATIENCE = timedelta(days=7)


class _Total(torch.autograd.Function):
    """The sum over processes. Each one's loss uses it, so its gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Total.apply(gradient)


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's part of any rows."""
        return slice(self.rank, None, self.size)

    def assemble(self, part: Tensor, count: int) -> Tensor:
        """All `count` rows, with their gradients, from each process's `share` of them."""
        if self.size == 1:
            return part
        whole = part.new_zeros(count, *part.shape[1:])
        whole[self.share] = part
        return _Total.apply(whole)

    def mean_loss(self, loss_of: Callable[[Any], Tensor], batch: Any) -> Tensor:
        """For a loss that is a mean over rows: the group's results average to the `batch`'s."""
        if self.size == 1 or len(batch) < self.size:
            return loss_of(batch)
        share = batch[self.share]
        return loss_of(share) * (len(share) * self.size / len(batch))

    def gather(self, value: T) -> list[T]:
        """Each process's `value`, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Only rank 0 does `work`, and all get its outcome."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome[0] = work() if self.is_rank_zero else None
        except InputError as error:
            outcome[0] = error
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]


GROUP = ProcessGroup()


@contextmanager
def joined(settings: Settings) -> Iterator[Settings]:
    """Join the job that `torchrun` started, and yield the settings for this process's part."""
    changes: dict[str, Any] = {"gpu_id": settings.gpu_id + int(os.environ["LOCAL_RANK"])}
    on_gpu = settings.use_gpu and torch.cuda.is_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    GROUP.rank, GROUP.size = distributed.get_rank(), distributed.get_world_size()
    if not GROUP.is_rank_zero:
        logging.getLogger("multitap").setLevel(logging.ERROR)
        changes |= {"show_progress": False, "budget": 0.0, "download": False}
    try:
        yield settings.model_copy(update=changes)
    finally:
        GROUP.rank, GROUP.size = 0, 1
        distributed.destroy_process_group()
