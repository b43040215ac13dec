"""From prepared folders to a `Split`, with users and items numbered."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dataset_prep.split.availability import DATES
from dataset_prep.store import prepared
from dataset_prep.store.files import file_digest, fingerprint
from dataset_prep.store.folder import DomainFolder
from recbole_multitap.data.dataset import ITEM_FACTS, Dataset, Domain, Personas, TextFeatures
from recbole_multitap.data.split import DomainSplit, Split


def load_split(source: DomainFolder, target: DomainFolder, *, personas: bool = False) -> Split:
    """Read a prepared pair. No held-out interaction moves a number that a model sees.

    Args:
        source: The source's folder.
        target: The target's.
        personas: Whether to read the personas and their vectors too.
    """
    folders = (source, target)
    tables = [_read_interactions(folder) for folder in folders]
    both = pd.concat([table.drop(columns="item_id") for table in tables], ignore_index=True)
    is_visible = (both.part == "train") & ~both.hidden
    users = _number(both.user_id[both.learnt], both.user_id[is_visible], both.user_id)
    halves = [_domain(*found, users) for found in zip(folders, tables, strict=True)]
    evaluated = users.isin(both.user_id[both.evaluated].unique())
    synthetic = any(folder.record("split").get("synthetic") for folder in folders)
    split = Split.of(halves[0], halves[1], evaluated, synthetic)
    if not personas:
        return split
    data = split.dataset
    sources = {source.name: _with_personas(data.source, source)}
    return replace(split, dataset=Dataset(_with_personas(data.target, target), sources))


def _read_interactions(folder: DomainFolder) -> pd.DataFrame:
    main = prepared.read_interactions(folder)
    main = main.assign(hidden=False, learnt=main.part == "train", evaluated=main.part != "train")
    others = prepared.read_other_interactions(folder).assign(learnt=False, evaluated=False)
    return pd.concat([main, others], ignore_index=True).astype({"part": "category"})


def _number(*groups: pd.Series | pd.Index) -> pd.Index:
    """The padding, then each group's new ids in their own order, which says nothing of time."""
    ordered = [pd.Series(group.unique(), dtype="string").sort_values() for group in groups]
    return pd.Index(pd.concat([pd.Series([""], dtype="string"), *ordered]).unique(), dtype=object)


def _domain(folder: DomainFolder, interactions: pd.DataFrame, users: pd.Index) -> DomainSplit:
    items = prepared.read_items(folder)
    learnt = interactions.item_id[interactions.learnt].unique()
    ids = _number(items.index[items.candidate | items.index.isin(learnt)], interactions.item_id)
    flags = items[["available", "candidate"]].reindex(ids, fill_value=False)
    items = items[[*ITEM_FACTS, *DATES]].reindex(ids).assign(**flags).rename_axis("item_id")
    interactions = interactions.assign(
        user=_positions(users, interactions.user_id), item=_positions(ids, interactions.item_id)
    )
    columns = ["user", "item", "timestamp", "rating", "part", "learnt", "hidden"]
    interactions = interactions[columns].sort_values("user", kind="stable", ignore_index=True)
    return DomainSplit(folder.name, users, items, interactions, folder.record("split")["counts"])


def _positions(ids: pd.Index, column: pd.Series) -> np.ndarray:
    """Each distinct id is looked up once."""
    codes, distinct = pd.factorize(column)
    return ids.get_indexer(distinct)[codes]


def _with_personas(domain: Domain, folder: DomainFolder) -> Domain:
    def align(vectors: prepared.Vectors, ids: pd.Index) -> TextFeatures:
        index = vectors.index.reindex(ids, fill_value=-1)
        return TextFeatures(vectors.table, index.to_numpy(np.int64, copy=True))

    user_vectors, item_vectors = prepared.read_vectors(folder)
    # By content, so that it holds when the same data is prepared again.
    files = (folder.personas, folder.item_vectors, folder.item_index)
    personas = Personas(
        prepared.read_personas(folder),
        align(user_vectors, domain.users),
        align(item_vectors, domain.items.index),
        fingerprint(folder.record("vectors")["encoder"], *map(file_digest, files)),
    )
    return replace(domain, personas=personas)
