"""A synthetic pair at the size of the paper's Elec → Home, or at a multiple of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_prep.prepare import prepared_domains
from recbole_multitap.config.settings import Settings
from recbole_multitap.data.dataset import Dataset, Domain, Personas, TextFeatures
from recbole_multitap.data.loading import load_split
from recbole_multitap.data.split import Split
from recbole_multitap.runs.settings import load_settings

USERS = 7_274
# Items, then training, validation and test rows, from the paper's Table 2.
SIZES = {"source": (58_461, 141_868, 17_695, 20_958), "target": (59_668, 126_234, 21_123, 24_545)}
# MultiTAP as the paper's presets have it.
AS_IN_THE_PAPER = {"use_titles": False, "recent_share": 0}
MILLION = "million"
# Each of the two domains has half of 20 million interactions.
_MILLION = (1_000_000, 200_000, 9_800_000, 80_000, 120_000)
CATEGORIES, WORDS, PERSONA_WIDTH, ITEM_WIDTH = 25, 30_000, 3_072, 512
CUTOFF, YEAR = 1_546_300_800, 365 * 86_400


def long_tail(random: np.random.Generator, count: int, size: int | tuple[int, int]) -> np.ndarray:
    weights = 1 / np.arange(10, count + 10)
    return random.choice(count, size, p=weights / weights.sum())


def choose_items(random: np.random.Generator, users: np.ndarray, n_items: int) -> np.ndarray:
    """Half of the choices fall in the user's favourite category, the same in both domains."""
    items = long_tail(random, n_items - CATEGORIES, len(users))
    favourites = items - items % CATEGORIES + users % CATEGORIES
    return np.where(random.random(len(users)) < 0.5, favourites, items)


def write_domain(
    folder: Path, name: str, sizes: Sequence[int], random: np.random.Generator
) -> dict[str, str]:
    """`sizes` are the users, and then as in `SIZES`."""
    n_users, n_items, train, valid, test = sizes
    # Every user and item occurs, and test - valid users have an odd number of later rows.
    activity = random.lognormal(0, 0.8, n_users)
    early = 1 + random.multinomial(train - n_users, activity / activity.sum())
    least = int(valid >= n_users)
    later = 2 * (least + random.multinomial(valid - least * n_users, activity / activity.sum()))
    later[: test - valid] += 1
    users = np.concatenate([np.repeat(np.arange(n_users), counts) for counts in (early, later)])
    items = choose_items(random, users, n_items)
    anchors = random.permutation(len(users))[:n_items]
    items[anchors] = np.arange(n_items)
    order = np.concatenate([anchors, np.setdiff1d(np.arange(len(users)), anchors)])
    while len(repeats := order[pd.Series((users * n_items + items)[order]).duplicated()]):
        items[repeats] = choose_items(random, users[repeats], n_items)
    offsets = random.integers(1, 4 * YEAR, len(users))
    times = CUTOFF + np.where(np.arange(len(users)) < train, -offsets, offsets)
    tables = {
        "interactions": {
            "user_id": users,
            "item_id": items,
            "timestamp": times,
            "rating": random.integers(1, 6, len(users)),
        },
        "items": {
            "item_id": np.arange(n_items),
            "title": [
                " ".join(f"w{word}" for word in row)
                for row in long_tail(random, WORDS, (n_items, 12))
            ],
            "category": np.arange(n_items) % CATEGORIES,
            "price": random.lognormal(3, 1, n_items).round(2),
        },
    }
    for kind, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.{kind}.csv", index=False)
    return {"dataset": name} | {kind: str(folder / f"{name}.{kind}.csv") for kind in tables}


def write_pair(folder: Path, scale: float | str = 1) -> dict[str, object]:
    """Write both domains at `scale` times the paper's size, or at that of a `MILLION` users, and
    return settings that name them."""
    random, domains = np.random.default_rng(0), {}
    for name, paper in SIZES.items():
        sizes = _MILLION if scale == MILLION else [round(float(scale) * n) for n in (USERS, *paper)]
        domains[f"{name}_domain"] = write_domain(folder, name, sizes, random)
    # Every item is then a candidate, as in the paper.
    split = {"cutoff": "2019-01-01", "protocol": "paper"}
    return domains | {"split": split, "data_path": str(folder / "prepared")}


def paper_settings(pair: dict[str, object], **changes: object) -> Settings:
    return load_settings((), pair | {"use_gpu": False, "show_progress": False} | changes)


def paper_split(settings: Settings) -> Split:
    with prepared_domains(settings, personas=False) as folders:
        return load_split(*folders)


def with_personas(data: Dataset) -> Dataset:
    """Five distinct vectors a user, as an LLM's texts would give."""

    def described(domain: Domain) -> Domain:
        random = np.random.default_rng(1)
        table = random.standard_normal((USERS * 5, PERSONA_WIDTH), np.float32)
        users = TextFeatures(table, np.arange(-5, USERS * 5).clip(min=-1).reshape(-1, 5))
        categories = domain.items.category.fillna("0").to_numpy(int)[:, None]
        table = random.standard_normal((CATEGORIES, ITEM_WIDTH), np.float32)
        items = TextFeatures(table, categories)
        return replace(domain, personas=Personas(pd.DataFrame(), users, items, ""))

    return Dataset(described(data.target), {data.source.name: described(data.source)})
