"""The margins of pairwise ranking losses."""

from torch import Tensor

# Few enough to stay in a processor's cache.
_VALUES_A_GATHER = 2**18


def margins(users: Tensor, items: Tensor, triples: Tensor) -> Tensor:
    """`users[u] · (items[i] - items[j])` for each row (u, i, j) of `triples`.

    Example:
        >>> margins(torch.ones(1, 2), torch.tensor([[1.0, 4], [1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([3.])
    """
    better, worse = items.index_select(0, triples[:, 1:].T.flatten()).chunk(2)
    return (users.index_select(0, triples[:, 0]) * (better - worse)).sum(1)


def gather_blocks(rows: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    """`rows`, in blocks that each gather little enough of `table`. A GPU takes all at once."""
    return rows.split(max(1, _VALUES_A_GATHER // table.shape[1])) if table.is_cpu else (rows,)
