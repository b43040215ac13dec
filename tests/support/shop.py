"""A synthetic shop whose users and items keep arriving, and whose bestsellers change."""

import numpy as np
import pandas as pd
from generated import CUTOFF_SECONDS, DAY, generate_domain

FIRST_DAY, LAST_DAY = -40, 20


def live_domain(name, seed, users=90, items=60, events=1100):
    """User `u` favours category `u % 3`, and everyone favours what is new. Some events repeat."""
    random = np.random.default_rng(seed)
    catalogue = generate_domain(name, seed, users=0, items=items)[1]
    launches = np.linspace(2 * FIRST_DAY, LAST_DAY - 3, items)
    arrivals = random.permutation(np.linspace(3 * FIRST_DAY, LAST_DAY - 3, users))
    rows = []
    for day in np.sort(random.uniform(FIRST_DAY, LAST_DAY, events)):
        user = random.choice(np.flatnonzero(arrivals < day))
        taste = np.where(np.arange(items) % 3 == user % 3, 6, 1)
        chances = taste * (launches < day) / (3 + abs(day - launches))
        item = catalogue.item_id[random.choice(items, p=chances / chances.sum())]
        rows.append((f"u{user:03}", item, int(CUTOFF_SECONDS + day * DAY), random.integers(1, 6)))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "rating"]), catalogue


def live_shop():
    return {"books": live_domain("books", 1), "games": live_domain("games", 2)}


def between(shop, start=-np.inf, end=np.inf):
    """The events of those days after the cutoff, and the rows of their items."""
    found = {}
    for name, (events, items) in shop.items():
        events = events[((events.timestamp - CUTOFF_SECONDS) / DAY).between(start, end, "left")]
        found[name] = events, items[items.item_id.isin(events.item_id)]
    return found


def as_update(tables):
    return {
        kind: {name: pair[place] for name, pair in tables.items()}
        for place, kind in enumerate(("interactions", "items"))
    }
