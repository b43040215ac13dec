"""The data that accuracy is measured on, and the settings that read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dataset_prep.store.files import locked, replacing

# A source with the users and times of the first, and its items shuffled among the events.
NOISE = "noise"
_FILES = {
    "interactions": ("interactions", "train"),
    "valid_interactions": ("valid",),
    "test_interactions": ("test",),
    "items": ("items",),
}


@dataclass(frozen=True)
class Direction:
    """`sources` and a `target` in the data's `folder`, with the `settings` that all models get."""

    folder: str
    sources: tuple[str, ...]
    target: str
    settings: Mapping[str, Any] = field(compare=False)
    alias: str = ""

    @property
    def name(self) -> str:
        """As `--directions` takes it."""
        return self.alias or f"{self.sources[0]}-{self.target}"

    @property
    def heading(self) -> str:
        return self.name.replace("-", " → ")

    def overrides(self, data: Path, output: Path) -> dict[str, Any]:
        """All settings but the model's, for the folders `data` and `output`."""
        # A direction shares its prepared data with its reverse alone, so none replaces another's.
        prepared = output / "prepared" / (self.alias or "+".join(sorted(self.name.split("-"))))
        blocks = {name: _block(data / self.folder, name) for name in (*self.sources, self.target)}
        if NOISE in blocks:
            blocks[NOISE] = _noise_like(blocks[self.sources[0]], output / f"{NOISE}.csv")
        *sources, target = blocks.values()
        places = {"source_domain": sources, "target_domain": target, "data_path": prepared}
        return {**self.settings, **places, "show_progress": False}


def _block(folder: Path, name: str) -> dict[str, str]:
    paths = ((key, folder / f"{name}.{kind}.csv") for key in _FILES for kind in _FILES[key])
    return {"dataset": name} | {key: str(path) for key, path in paths if path.is_file()}


def _noise_like(source: dict[str, str], path: Path) -> dict[str, str]:
    with locked(path):
        if not path.exists():
            events = pd.read_csv(source["interactions"], dtype=str)
            events["item_id"] = np.random.default_rng(0).permutation(events.item_id.to_numpy())
            with replacing(path) as partial:
                events.to_csv(partial, index=False)
    return source | {"dataset": NOISE, "interactions": str(path)}


def _directions(folder: str, settings: Mapping[str, Any], *names: str) -> list[Direction]:
    pairs = (name.split("-") for name in names)
    return [Direction(folder, (source,), target, settings) for source, target in pairs]


def _at(cutoff: str, **more: str) -> dict[str, Any]:
    return {"split": {"cutoff": cutoff, **more}}


_AMAZON, _RETAIL, _MOVIES = "2014-01-01", "2011-10-25", "2013-09-15"
EIGHT = [
    *_directions("hair_skin", _at(_AMAZON), "hair-skin", "skin-hair"),
    *_directions("food_kitchen", _at(_AMAZON), "food-kitchen", "kitchen-food"),
    *_directions("online_retail", _at(_RETAIL), "home-kitchen", "home-toys"),
    *_directions("movietweetings", _at(_MOVIES), "action-drama", "action-comedy"),
]
HAIR_SKIN = EIGHT[0]

_SAMPLED = {"eval_args": {"mode": "uni999"}, "topk": [10], "valid_metric": "ndcg@10"}
PUBLISHED = [
    *_directions("ids_sport_cloth", _SAMPLED, "cloth-sport", "sport-cloth"),
    *_directions("ids_elec_phone", _SAMPLED, "phone-elec", "elec-phone"),
    *_directions("ids_cold_game_video", _SAMPLED, "video-game", "game-video"),
]

DEPARTMENTS = ("home", "accessories", "seasonal", "toys")
SEVERAL = Direction("online_retail", (*DEPARTMENTS, NOISE), "kitchen", _at(_RETAIL), "several")
REPEATS = Direction(
    "online_retail", DEPARTMENTS, "kitchen", _at(_RETAIL, repeats="keep"), "repeats"
)
