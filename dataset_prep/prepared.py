"""Reading a prepared folder."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dataset_prep.atomic import read_inter
from dataset_prep.folder import DomainFolder


@dataclass(frozen=True)
class Vectors:
    """`table` [texts, width] is memory-mapped. `index` gives each id's rows in it, or -1."""

    table: np.ndarray
    index: pd.DataFrame


def read_rows(folder: DomainFolder) -> pd.DataFrame:
    """The shared users' rows, each with its part."""
    parts = [read_inter(path).assign(part=part) for part, path in folder.inter.items()]
    return pd.concat(parts, ignore_index=True)


def read_other_rows(folder: DomainFolder) -> pd.DataFrame:
    """The rows of users outside the protocol, each with its part and whether it is hidden."""
    return pd.read_parquet(folder.other_rows)


def read_training_rows(folder: DomainFolder) -> pd.DataFrame:
    """All that a feature may see. `shared` marks the rows of the protocol's users."""
    others = read_other_rows(folder)
    others = others[(others.part == "train") & ~others.hidden].drop(columns=["part", "hidden"])
    shared = read_inter(folder.inter["train"])
    return pd.concat([shared.assign(shared=True), others.assign(shared=False)], ignore_index=True)


def read_items(folder: DomainFolder) -> pd.DataFrame:
    return pd.read_parquet(folder.items).set_index("item_id")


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
