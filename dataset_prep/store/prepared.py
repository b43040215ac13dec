"""Reading a prepared folder."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dataset_prep.store.atomic import read_inter
from dataset_prep.store.folder import DomainFolder


@dataclass(frozen=True)
class Vectors:
    """`table` [texts, width] is memory-mapped. `index` gives each id's rows in it, or -1."""

    table: np.ndarray
    index: pd.DataFrame


def read_interactions(folder: DomainFolder) -> pd.DataFrame:
    """The atomic files: what models learn from, and the overlapping users' held-out parts."""
    parts = [read_inter(path).assign(part=part) for part, path in folder.inter.items()]
    return pd.concat(parts, ignore_index=True)


def read_other_interactions(folder: DomainFolder) -> pd.DataFrame:
    """All other interactions that were kept, each with its `part` and whether it is `hidden`."""
    return pd.read_parquet(folder.other_interactions)


def read_training_interactions(folder: DomainFolder) -> pd.DataFrame:
    """All that a feature may see. `learnt` marks the interactions that models learn from."""
    others = read_other_interactions(folder)
    others = others[(others.part == "train") & ~others.hidden].drop(columns=["part", "hidden"])
    learnt = read_inter(folder.inter["train"])
    return pd.concat([learnt.assign(learnt=True), others.assign(learnt=False)], ignore_index=True)


def read_items(folder: DomainFolder) -> pd.DataFrame:
    return pd.read_parquet(folder.items).set_index("item_id")


def read_listed(folder: DomainFolder) -> pd.DataFrame:
    """The rows of the item table that only an update needs."""
    return pd.read_parquet(folder.listed).set_index("item_id")


def read_personas(folder: DomainFolder) -> pd.DataFrame:
    """`writer`, `levels` and `personas`, by user id."""
    with folder.personas.open(encoding="utf-8") as file:
        return pd.DataFrame(map(json.loads, file)).set_index("user_id")


def read_vectors(folder: DomainFolder) -> tuple[Vectors, Vectors]:
    """The persona vectors and the item vectors."""
    # Read-only: the system would set memory aside for the whole of a writable map.
    return (
        Vectors(np.load(folder.persona_vectors, "r"), pd.read_parquet(folder.persona_index)),
        Vectors(np.load(folder.item_vectors, "r"), pd.read_parquet(folder.item_index)),
    )
