"""What calls cost, and the most that they may."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from dataset_prep.errors import InputError


@dataclass(frozen=True)
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.dollars + other.dollars,
        )

    def __str__(self) -> str:
        return (
            f"{self.calls:,} call{'s' * (self.calls != 1)}, {self.input_tokens:,} tokens in, "
            f"{self.output_tokens:,} tokens out, ${self.dollars:,.4f}"
        )


@dataclass
class Budget:
    limit: float
    spent: Usage = Usage()

    def allows(self, dollars: float) -> bool:
        return dollars == 0 or self.spent.dollars + dollars <= self.limit

    def require(self, estimate: Usage) -> None:
        """Refuse work that would run out of money before it is of any use."""
        if not self.allows(estimate.dollars):
            raise InputError(
                f"The work left needs about ${estimate.dollars:,.4f} ({estimate.calls:,} calls), "
                f"and the budget has ${max(self.limit - self.spent.dollars, 0):,.4f}. Raise "
                "budget; `multitap prepare --dry_run=true` shows the estimate by step."
            )


_open_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def spending(limit: float) -> Iterator[Budget]:
    """A budget for the block. Blocks inside it share that one, whatever limit they name."""
    budget = _open_budget.get() or Budget(limit)
    token = _open_budget.set(budget)
    try:
        yield budget
    finally:
        _open_budget.reset(token)
