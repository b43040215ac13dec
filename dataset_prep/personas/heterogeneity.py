"""Whether users keep their level from one category to another (section 2, Eq. 3)."""

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_prep.personas.levels import LEVEL_NAMES

LEVELS = list(LEVEL_NAMES.values())


def transitions(levels: pd.DataFrame, criterion: str) -> pd.DataFrame:
    """A row for each `base` category, `level` in it and other `compared` category that any user
    has. `Low`, `Middle` and `High` count those users by their level in the compared category.

    `levels` has a row for each `user_id` and `category`, with the level under `criterion`.
    """
    known = levels.dropna(subset=criterion)
    user, users = pd.factorize(known.user_id)
    category, names = pd.factorize(known.category, sort=True)
    slots = 3 * category + known[criterion].to_numpy(int) - 1
    has = sparse.csr_array((np.ones(len(user), int), (user, slots)), (len(users), 3 * len(names)))
    together = (has.T @ has).tocoo()
    apart = together.row // 3 != together.col // 3
    row, column = together.row[apart].astype(np.int64), together.col[apart]
    cells, cell = np.unique(row * len(names) + column // 3, return_inverse=True)
    counts = np.zeros((len(cells), 3), int)
    counts[cell, column % 3] = together.data[apart]
    slot, compared = np.divmod(cells, max(len(names), 1))
    keys = {
        "base": names[slot // 3],
        "level": np.array(LEVELS)[slot % 3],
        "compared": names[compared],
    }
    return pd.DataFrame(keys | dict(zip(LEVELS, counts.T, strict=True)))


def preservation(moves: pd.DataFrame) -> pd.DataFrame:
    """Eq. 3 as `ratio`, from `transitions`, with its denominator as `support`.

    `chance` is the ratio if the two levels were independent: the level's share in the compared
    category, among the users of both. It is a third only where no scores tie.
    """
    counts = moves[LEVELS].to_numpy()
    of_both = moves.groupby(["base", "compared"])[LEVELS].transform("sum").to_numpy()
    is_own = moves.level.to_numpy(object)[:, None] == np.array(LEVELS)
    support, kept = counts.sum(1), counts[is_own]
    return moves[["base", "level", "compared"]].assign(
        support=support, kept=kept, ratio=kept / support, chance=of_both[is_own] / of_both.sum(1)
    )


def shifts(moves: pd.DataFrame, min_support: int) -> pd.DataFrame:
    """Figure 1: for each base category and level, the share of users at each level elsewhere. It
    is the mean over the `categories` compared that have at least `min_support` of those users."""
    support = moves[LEVELS].sum(axis=1)
    shares = moves[LEVELS].div(support, axis=0).assign(support=support)[support >= min_support]
    groups = shares.groupby([moves.base, moves.level], sort=False)
    return (
        groups[LEVELS]
        .mean()
        .assign(categories=groups.size(), support=groups.support.sum())
        .reset_index()
    )
