"""Helpers for the tests of reading and splitting."""

import duckdb
import pandas as pd

from dataset_prep.config.domain import DomainSettings
from dataset_prep.sources import tables
from dataset_prep.split.stage import ensure_split
from dataset_prep.store.prepared import read_interactions
from recbole_multitap.runs.settings import load_settings

INTERACTION_COLUMNS = ["user_id", "item_id", "timestamp", "rating"]


def split(*layers, preset=(), train_on_all=False):
    """The source and target folders, under settings laid over each other."""
    overrides = {key: value for layer in layers for key, value in layer.items()}
    return ensure_split(load_settings(preset, overrides), train_on_all=train_on_all)


def table_reader(folder, default_rows=None):
    """A function that writes a domain's files into `folder`, and reads them with some settings."""
    database = duckdb.connect()

    def read(rows=default_rows, name="rows.csv", items=None, items_name="items.csv", **options):
        for role, content, file in (("interactions", rows, name), ("items", items, items_name)):
            if content is not None:
                path = options[role] = folder / file
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tables.read(database, DomainSettings(dataset="shop", **options), needs_times=True)

    return read


def as_tables(rows):
    """Tuples of user, item, time and rating, as `write_pair` takes a domain with no item file."""
    return pd.DataFrame(rows, columns=INTERACTION_COLUMNS), None


def parts(folder):
    return {(row.user_id, row.item_id): row.part for row in read_interactions(folder).itertuples()}


def users(folder):
    return set(read_interactions(folder).user_id)


def dropped(folder):
    return folder.record("split")["dropped"]


def contents(folders):
    """The bytes of every file that the split wrote."""
    return {
        (folder.name, name): (folder.path / name).read_bytes()
        for folder in folders
        for name in folder.record("split")["files"]
    }
