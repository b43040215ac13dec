"""Small synthetic domain pairs whose users carry one taste across both domains."""

import numpy as np
import pandas as pd

CUTOFF = "2020-01-01"
CUTOFF_SECONDS = 1_577_836_800
DAY = 86_400
CATEGORIES = {
    "books": ["Poetry", "Cookery", "Astronomy"],
    "games": ["Puzzles", "Racing", "Strategy"],
}


def generate_domain(name, seed, *, users=60, items=45, early=6, late=3, loyalty=0.9):
    """User `u` favours category `u % 3` in every domain. Returns interactions and items."""
    random = np.random.default_rng(seed)
    catalogue = pd.DataFrame(
        {
            "item_id": [f"{name[0]}{item:03}" for item in range(items)],
            "title": [f"{CATEGORIES[name][item % 3]} volume {item}" for item in range(items)],
            "category": [CATEGORIES[name][item % 3] for item in range(items)],
            "price": random.uniform(1, 90, items).round(2),
        }
    )
    rows = []
    for user in range(users):
        appeal = np.where(np.arange(items) % 3 == user % 3, loyalty, (1 - loyalty) / 2)
        chosen = random.choice(items, early + late, replace=False, p=appeal / appeal.sum())
        for step, item in enumerate(chosen):
            moment = CUTOFF_SECONDS + (step - early) * DAY
            rows.append((f"u{user:03}", catalogue.item_id[item], moment, random.integers(1, 6)))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "rating"]), catalogue


def write_pair(folder, books=None, games=None):
    """Write books (the source) and games (the target), and return settings that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "split": {"cutoff": CUTOFF},
        "data_path": str(folder / "prepared"),
        "show_progress": False,
    }
    for role, name, tables in (
        ("source_domain", "books", books or generate_domain("books", 1)),
        ("target_domain", "games", games or generate_domain("games", 2)),
    ):
        settings[role] = {"dataset": name}
        for kind, table in zip(("interactions", "items"), tables, strict=True):
            if table is not None:
                table.to_csv(folder / f"{name}.{kind}.csv", index=False)
                settings[role][kind] = str(folder / f"{name}.{kind}.csv")
    return settings
