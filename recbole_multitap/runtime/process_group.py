"""The processes of one `torchrun` job. Outside one, the group is this process alone.

Every process runs the same code on the same batches, and takes its `share` of the heavy parts.
Only rank 0 writes, or pays for anything.
"""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from dataset_prep.errors import InputError
from recbole_multitap.config.settings import Settings

T = TypeVar("T")
Task = TypeVar("Task")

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


@dataclass(frozen=True)
class _Failure:
    """What a process sends in place of the value that the others wait for."""

    error: Exception


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1
    _raised_in_all: Exception | None = None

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
        for found in values:
            if isinstance(found, _Failure):
                self._raised_in_all = found.error
                raise found.error
        return values

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error of input or of a file, in any process's block, is raised in all of them.

        The others meet it in their next `gather`, or at the end of the block. So the block may not
        exchange tensors, as training does.
        """
        try:
            yield
        except (InputError, OSError) as error:
            if self.size > 1 and error is not self._raised_in_all:
                self.gather(_Failure(error))
            raise
        self.gather(None)

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Only rank 0 does `work`, and all get its outcome."""
        if self.size == 1:
            return work()
        with self.failing_together():
            outcome: list[Any] = [work() if self.is_rank_zero else None]
        distributed.broadcast_object_list(outcome)
        return outcome[0]

    def map(self, work: Callable[[Task], T], tasks: Sequence[Task]) -> Iterator[T]:
        """The outcome of `work` for each of `tasks`, in order. The processes take one each at a
        time, and all must read to the end."""
        for start in range(0, len(tasks), self.size):
            own = [work(task) for task in tasks[start : start + self.size][self.share]]
            yield from chain.from_iterable(self.gather(own))


GROUP = ProcessGroup()


@contextmanager
def connected(on_gpu: bool = False) -> Iterator[None]:
    """Within it, `GROUP` is the job that `torchrun` started, and only rank 0 logs."""
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    GROUP.rank, GROUP.size = distributed.get_rank(), distributed.get_world_size()
    if not GROUP.is_rank_zero:
        logging.getLogger("multitap").setLevel(logging.ERROR)
    try:
        yield
    finally:
        GROUP.rank, GROUP.size = 0, 1
        distributed.destroy_process_group()


@contextmanager
def joined(settings: Settings) -> Iterator[Settings]:
    """Join the job to train in it, and yield the settings for this process's part."""
    changes: dict[str, Any] = {"gpu_id": settings.gpu_id + int(os.environ["LOCAL_RANK"])}
    with connected(settings.use_gpu and torch.cuda.is_available()):
        if not GROUP.is_rank_zero:
            changes |= {"show_progress": False, "budget": 0.0, "download": False}
        yield settings.model_copy(update=changes)
