"""All that the two domains' histories say, at one moment, of each user and each target item."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from dataset_prep.personas.database import CRITERIA, ITEM_CRITERIA
from recbole_multitap.history import History
from recbole_multitap.plus.content import Content
from recbole_multitap.plus.factors import Signal, Signals
from recbole_multitap.plus.names import HALF_LIVES, signal_names
from recbole_multitap.plus.personas import Levels

# In the units of `History`.
TREND_HALF_LIFE = 1 / 4
FADING = 1 / 8
_YOUNGEST = 0.02


def read_signals(
    target: History, source: History, content: Mapping[str, Content], new_item_prior: bool
) -> Signals:
    """The source is read where `content` has it."""
    items, levels = content["target"], Levels.of(target)
    pair = _pair_signals(target, items, target, items)
    pair |= {f"personas/{name}": Signal(*sides) for name, sides in levels.matches().items()}
    user = _user_signals(target, levels)
    item = _item_signals(target, items, levels, new_item_prior)
    if theirs := content.get("source"):
        pair |= _of_source(_pair_signals(source, theirs, target, items))
        user |= _of_source(_user_signals(source, Levels.of(source)))
        brand_trend = items.brands @ (theirs.brands.T @ source.trend(TREND_HALF_LIFE))
        item["source/text/time/brand_trend"] = np.log1p(brand_trend)
    names = signal_names("source" in content)
    return Signals(
        {name: pair[name] for name in names["pair"]},
        torch.from_numpy(np.stack([user[name] for name in names["user"]], dtype="f4")),
        torch.from_numpy(np.stack([item[name] for name in names["item"]], dtype="f4")),
    )


def _of_source(signals: Mapping[str, Any]) -> dict[str, Any]:
    return {f"source/{name}": values for name, values in signals.items()}


def _fade(age: np.ndarray) -> np.ndarray:
    """Slower than a half-life, so that a long-idle user's last rows still count."""
    return 1 / (1 + age / FADING)


def _pair_signals(
    history: History, content: Content, target: History, candidates: Content
) -> dict[str, Signal]:
    """From a user's items in either domain to the target's items. A user's neighbours are those
    who share items with them: for the source, their doppelgangers in the target."""
    recent = history.by_user(_fade(history.age_for_user))
    rarity = sparse.diags_array(history.shared().sum(0).clip(min=1) ** -0.25)
    tastes, recent_tastes = normalize(history.by_user() @ rarity), normalize(recent @ rarity)
    lately, lately_in_target = history.shared(_fade(history.age)), target.shared(_fade(target.age))
    return {
        "text/profile": Signal(normalize(history.by_user() @ content.vectors), candidates.vectors),
        "text/time/profile": Signal(normalize(recent @ content.vectors), candidates.vectors),
        "text/words": Signal(normalize(recent @ content.words), candidates.words),
        "text/brand": Signal(normalize(recent) @ content.brands, candidates.brands),
        "neighbours/items": Signal(tastes, tastes[: history.domain.n_users], target.shared().T),
        "neighbours/time/items": Signal(recent_tastes, lately, lately_in_target.T),
        "neighbours/text/brands": Signal(
            recent_tastes, lately, (lately_in_target @ candidates.brands).T, candidates.brands
        ),
    }


def _audience(history: History) -> np.ndarray:
    """[n_items]: how active an item's users are. Heavy and casual users choose apart."""
    activity = np.log1p(history.shared(_fade(history.age)).sum(1))
    return normalize(history.shared().T, "l1") @ activity


def _item_ages(history: History) -> np.ndarray:
    """[2, n_items]: the ages of each item's first and last row, or 0."""
    rows = history.rows[history.rows.user < history.domain.n_users]
    ages = rows.groupby("item").age.agg(["max", "min"])
    return ages.reindex(range(history.domain.n_items), fill_value=0).to_numpy().T


def _user_signals(history: History, levels: Levels) -> dict[str, np.ndarray]:
    people = range(len(history.domain.users))
    counts, by_user = history.by_user().sum(1), history.rows.groupby("user").age
    shares = normalize(history.by_user(_fade(history.age_for_user)), "l1")
    age_when_chosen = (_item_ages(history)[0][history.rows.item] - history.age).clip(min=0)
    overall = levels.overall().fillna(0)
    return {
        "absent": counts == 0,
        "rows": np.log1p(counts),
        "time/activity": np.log1p(3 * history.by_user(_fade(history.age)).sum(1)),
        "time/idle": np.log(by_user.min().reindex(people, fill_value=1).to_numpy() + _YOUNGEST),
        "time/visits": np.log1p(by_user.nunique().reindex(people, fill_value=0).to_numpy()),
        "time/novelty": (shares * history.by_user(np.log(age_when_chosen + _YOUNGEST))).sum(1),
        "mainstream": shares @ np.log1p(history.shared().sum(0)),
        "neighbours/audience": shares @ _audience(history),
    } | {f"personas/{name}": overall[name].to_numpy() for name in CRITERIA}


def _item_signals(
    history: History, content: Content, levels: Levels, new_item_prior: bool
) -> dict[str, np.ndarray]:
    counts, audience = history.shared().sum(0), _audience(history)
    is_known = counts > 0
    first, last = np.log(_item_ages(history) + _YOUNGEST)
    trend = history.trend(TREND_HALF_LIFE)
    launch = trend * 0.5 ** (_item_ages(history)[0] / TREND_HALF_LIFE)

    def rest_of_brand(values: np.ndarray) -> np.ndarray:
        return np.log1p((content.brands @ (content.brands.T @ values) - values).clip(min=0))

    # Each with its value for an item that has one row, of the median age.
    from_own_rows = {
        "new": (~is_known, 0),
        "rows": (np.log1p(3 * counts), np.log1p(3)),
        "time/first": (first, np.log(1 + _YOUNGEST)),
        "time/last": (last, np.log(1 + _YOUNGEST)),
        "neighbours/audience": (audience, audience.sum() / max(is_known.sum(), 1)),
    } | {
        f"time/trend{n}": (np.log1p(3 * history.trend(life)), np.log1p(3 * 0.5 ** (1 / life)))
        for n, life in enumerate(HALF_LIVES)
    }
    return {
        **{
            name: np.where(is_known | new_item_prior, *values)
            for name, values in from_own_rows.items()
        },
        "text/titled": content.vectors.any(1),
        "text/time/drift": content.vectors @ normalize([launch @ content.vectors])[0],
        "text/time/brand_trend": rest_of_brand(trend),
        "text/time/brand_launch": rest_of_brand(launch),
        **{
            f"personas/{name}": (levels.items[f"{name}_bin"] - 2).fillna(0).to_numpy()
            for name in ITEM_CRITERIA
        },
    }
