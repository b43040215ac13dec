"""The later stages of preparation: from a domain's training rows to personas, then vectors."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_prep.encoders.cached import TextVectors
from dataset_prep.folder import DomainFolder
from dataset_prep.personas import template
from dataset_prep.personas.database import build_database, describe_items, missing_evidence
from dataset_prep.prepared import read_items, read_personas, read_training_rows
from dataset_prep.settings import PrepSettings
from dataset_prep.storage import fingerprint, replacing

log = logging.getLogger("multitap")


def persona_key(settings: PrepSettings) -> str:
    """All that decides the vectors, given the split. It does no work."""
    encoder = TextVectors(settings.encoder, settings.cache_path, settings.show_progress)
    return fingerprint(
        settings.persona.model_dump(),
        template.REVISION,
        encoder.identity,
        settings.encoder.item_titles,
    )


def ensure_personas(folders: Sequence[DomainFolder], settings: PrepSettings) -> None:
    """Write and encode what is stale. The caller holds the lock on `data_path`."""
    for folder in folders:
        _ensure_texts(folder, settings)
        for notice in folder.record("personas")["notices"]:
            log.warning("%s: %s", folder.name, notice)
    encoder = TextVectors(settings.encoder, settings.cache_path, settings.show_progress)
    for folder in folders:
        _ensure_vectors(folder, settings, encoder)


def _ensure_texts(folder: DomainFolder, settings: PrepSettings) -> None:
    persona_settings = settings.persona.model_dump(mode="json")
    key = fingerprint(folder.record("split")["key"], persona_settings, template.REVISION)
    if folder.is_fresh("personas", key):
        return
    rows = read_training_rows(folder)
    items = describe_items(read_items(folder), rows, folder.name, settings.persona.item_statistics)
    database = build_database(rows, items)
    description = template.describe_domain(folder.name, rows, items)
    folder.begin("personas")
    with replacing(folder.description) as partial:
        partial.write_text(description, encoding="utf-8")
    with replacing(folder.personas) as partial, partial.open("w", encoding="utf-8") as file:
        for user, levels in database.items():
            line = {
                "user_id": user,
                "writer": settings.persona.writer,
                "levels": levels,
                "personas": template.write_personas(levels),
            }
            file.write(json.dumps(line, ensure_ascii=False) + "\n")
    folder.finish(
        "personas",
        key,
        [folder.description, folder.personas],
        settings=persona_settings,
        notices=missing_evidence(items, folder.name),
    )


def _ensure_vectors(folder: DomainFolder, settings: PrepSettings, encoder: TextVectors) -> None:
    key = fingerprint(folder.record("personas"), encoder.identity, settings.encoder.item_titles)
    if folder.is_fresh("vectors", key):
        return
    personas = read_personas(folder)
    persona_texts = pd.DataFrame(list(personas.personas), index=personas.index)
    folder.begin("vectors")
    _write_vectors(
        persona_texts,
        folder.persona_vectors,
        folder.persona_index,
        encoder,
        f"{folder.name} personas",
    )
    item_texts = _item_texts(folder, settings.encoder.item_titles).to_frame("text")
    _write_vectors(
        item_texts, folder.item_vectors, folder.item_index, encoder, f"{folder.name} items"
    )
    folder.finish(
        "vectors",
        key,
        [folder.persona_vectors, folder.persona_index, folder.item_vectors, folder.item_index],
        encoder=encoder.identity,
    )


def _item_texts(folder: DomainFolder, with_titles: bool) -> pd.Series:
    """The text behind h_i in Eq. 14: the item's category, then the domain description."""
    items = read_items(folder)
    texts = ("Category: " + items.category + ". ").fillna("")
    if with_titles:
        texts = (items.title + ". ").fillna("") + texts
    return texts + folder.description.read_text(encoding="utf-8")


def _write_vectors(
    texts: pd.DataFrame, vectors_path: Path, index_path: Path, encoder: TextVectors, label: str
) -> None:
    """Store one vector for each distinct text, and for each cell its row, or -1 for no text."""
    codes, distinct = pd.factorize(texts.to_numpy(object).ravel(), sort=True)
    with replacing(vectors_path) as partial:
        np.save(partial, encoder.encode(list(distinct), label))
    index = pd.DataFrame(codes.reshape(texts.shape), index=texts.index, columns=texts.columns)
    with replacing(index_path) as partial:
        index.to_parquet(partial)
