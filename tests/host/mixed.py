"""A generated pair like a real log: non-overlapping users, unsold and unreachable items."""

import pandas as pd
from generated import CUTOFF_SECONDS, generate_domain


def mixed_tables(**options):
    """The `books` and `games` of `pair_in`. 60 users `u...` overlap, 12 `t...` are target-only and
    8 `s...` are source-only. Items 45 and 46 are on sale but unsold at the cutoff, and items 47
    and 48 appear after it."""
    tables = {}
    for seed, name in enumerate(("books", "games"), 1):
        rows, _ = generate_domain(name, seed, users=80, **options)
        _, items = generate_domain(name, seed, users=1, items=49)
        items["available_from"] = [None] * 45 + ["2019-06-01"] * 2 + [None] * 2
        number, is_late = rows.user_id.str[1:].astype(int), rows.timestamp >= CUTOFF_SECONDS
        from_end = rows.groupby("user_id").cumcount(ascending=False)
        for item, step, place in ((45, 7, 0), (47, 5, 0), (48, 10, 1)):
            rows.loc[(number % step == 0) & (from_end == place), "item_id"] = items.item_id[item]
        kind = pd.cut(number, [-1, 59, 71, 79], labels=list("uts")).astype(str)
        rows["user_id"] = kind + rows.user_id.str[1:]
        kept = kind != "t" if name == "books" else (kind != "s") | is_late
        tables[name] = rows[kept], items
    return tables
