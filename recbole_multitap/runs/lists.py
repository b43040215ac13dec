"""Recommendation lists in the user's own ids, computed a batch at a time."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from dataset_prep.errors import InputError
from dataset_prep.store.files import replacing
from dataset_prep.store.folder import PARTS
from recbole_multitap.data import Domain
from recbole_multitap.evaluation.ranking import Ranker
from recbole_multitap.runs.spreadsheet import guard_ids, guard_text
from recbole_multitap.evaluation.serving import Serving

log = logging.getLogger("multitap")

Ids = str | Iterable[str | int]
ROWS_A_BATCH = 2**17
SCHEMA = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int64(),
        "item_id": pa.string(),
        "score": pa.float32(),
        "title": pa.string(),
    }
)


class Lists:
    """Iterates as DataFrames of whole users. `served` counts the users by the basis of their
    lists, with the wholly unknown ones under `unknown`."""

    def __init__(
        self,
        target: Domain,
        serving: Serving,
        seed: int,
        users: Ids | None,
        k: int,
        exclude: str | Collection[str] = PARTS,
        allow: Ids | None = None,
        block: Ids | None = None,
        unknown_users: str = "popular",
    ) -> None:
        if k < 1:
            raise InputError(f"A list needs at least one item, not {k}.")
        if unknown_users not in ("popular", "skip"):
            raise InputError(f"unknown_users is 'popular' or 'skip', not '{unknown_users}'.")
        self._k, self._serving = min(k, target.n_items), serving
        self._catalogue = target.items.iloc[: target.n_items]
        seen = target.matrix(_parts(exclude), hidden=True)
        self._ranker = Ranker(target.n_items, seen, seed, self._barred(allow, block))

        ids = target.users[1:] if users is None else _distinct(users)
        # An unknown user is scored as the padding user, who has no rows and gets popular items.
        numbers = target.users.get_indexer(ids).clip(min=0)
        self.served = dict(Counter(np.where(numbers > 0, serving.basis[numbers], "unknown")))
        if "unknown" in self.served:
            fate = (
                "they get the most popular items"
                if unknown_users == "popular"
                else "they are skipped"
            )
            log.warning(
                "%d of %d users are unknown to the run: %s.", self.served["unknown"], len(ids), fate
            )
        kept = (numbers > 0) | (unknown_users == "popular")
        self._ids, self._numbers = ids[kept], numbers[kept]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (table.to_pandas() for table in self._tables())

    def to_frame(self) -> pd.DataFrame:
        frame = pa.concat_tables([SCHEMA.empty_table(), *self._tables()]).to_pandas()
        frame.attrs["served"] = self.served
        return frame

    def write(self, path: str | Path) -> None:
        """Write a `.csv` or `.parquet` file, which appears only once it is whole."""
        path = Path(path).expanduser()
        writers = {".csv": self.write_csv, ".parquet": self._write_parquet}
        if path.suffix.lower() not in writers:
            raise InputError(f"{path}: end the name in .csv or .parquet, to choose the format.")
        with replacing(path) as partial, partial.open("wb") as file:
            writers[path.suffix.lower()](file)

    def write_csv(self, file: BinaryIO) -> None:
        file.write(",".join(SCHEMA.names).encode() + b"\n")
        for table in self._tables(for_spreadsheet=True):
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))

    def _write_parquet(self, file: BinaryIO) -> None:
        with parquet.ParquetWriter(file, SCHEMA) as writer:
            for table in self._tables():
                writer.write_table(table)

    def _tables(self, for_spreadsheet: bool = False) -> Iterator[pa.Table]:
        user_ids, item_ids, titles = (
            pa.array(texts, pa.string())
            for texts in (self._ids, self._catalogue.index, self._catalogue.title)
        )
        if for_spreadsheet:
            user_ids, item_ids, titles = (
                guard_ids(user_ids),
                guard_ids(item_ids),
                guard_text(titles),
            )
        step = max(1, ROWS_A_BATCH // self._k)
        for start in range(0, len(self._numbers), step):
            top, scores = self._ranker.top(
                self._serving, self._numbers[start : start + step], self._k
            )
            rows, places = top.nonzero()
            items = top[rows, places]
            columns = [
                user_ids.take(start + rows),
                places + 1,
                item_ids.take(items),
                scores[rows, places],
                titles.take(items),
            ]
            yield pa.table(columns, schema=SCHEMA)

    def _barred(self, allow: Ids | None, block: Ids | None) -> np.ndarray:
        barred = np.zeros(len(self._catalogue), bool)
        for name, ids in (("allow", allow), ("block", block)):
            if ids is None:
                continue
            wanted = _distinct(ids)
            listed = self._catalogue.index.isin(wanted)
            if listed.sum() < len(wanted):
                example = wanted.difference(self._catalogue.index)[0]
                log.warning(
                    "%d of the %d items to %s are not in the catalogue, such as '%s'.",
                    len(wanted) - listed.sum(),
                    len(wanted),
                    name,
                    example,
                )
            barred |= listed if name == "block" else ~listed
        if barred[1:].all():
            raise InputError(
                "The allow and block lists leave no item. Give item ids of the target domain."
            )
        return np.flatnonzero(barred)


def _distinct(ids: Ids) -> pd.Index:
    return pd.Index(
        [ids] if isinstance(ids, str) else [str(one) for one in ids], dtype="string"
    ).unique()


def _parts(exclude: str | Collection[str]) -> set[str]:
    parts = (
        {part.strip() for part in exclude.split(",")} if isinstance(exclude, str) else set(exclude)
    )
    if unknown := parts - {*PARTS, "none"}:
        raise InputError(
            f"Cannot exclude '{min(unknown)}'. Choose from train, valid and test, or none."
        )
    return parts
