"""Recommendation lists in the user's own ids, computed a batch at a time."""

import logging
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from dataset_prep.errors import InputError
from dataset_prep.store.folder import PARTS
from dataset_prep.store.ownership import exporting
from dataset_prep.store.recognise import is_exported_lists
from recbole_multitap.evaluation.full_ranking import NEW, REPEATS
from recbole_multitap.evaluation.ranking import Ranker
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.runs.reasons import find_reasons
from recbole_multitap.runs.spreadsheet import guard_ids, guard_text
from recbole_multitap.runtime.process_group import GROUP

log = logging.getLogger("multitap")

_CURE = "Choose another name for the lists."
ROWS_A_BATCH = 2**17
# Where there are users enough, they make several batches, for the processes of a job to share.
FEWEST_USERS_A_BATCH, _FEWEST_BATCHES = 1024, 8
SCHEMA = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int64(),
        "item_id": pa.string(),
        "score": pa.float32(),
        "title": pa.string(),
    }
)
_REASONS = ("reasons", "reason_title")
# Requests take turns. Models and pandas fill caches on first use, RecBole's need names put back
# into NumPy, and one request keeps the cores busy anyway.
ONE_AT_A_TIME = threading.RLock()


class Lists:
    """Iterates as DataFrames of whole users. The arguments are those of `Run.recommend`. The
    `inputs` are files that `write` may not replace, and `n_known` is as for `Ranker`.

    Attributes:
        served: The users, counted by the basis of their lists. The wholly unknown ones are under
            `unknown`, and those to whom no item is left to recommend under `nothing_left`.
    """

    def __init__(
        self,
        serving: Serving,
        seed: int,
        users: pd.Index | None,
        k: int,
        exclude: str | Collection[str] | None = None,
        only: str | None = None,
        allow: pd.Index | None = None,
        block: pd.Index | None = None,
        unknown_users: str = "popular",
        reasons: bool = False,
        inputs: Collection[Path] = (),
        n_known: int | None = None,
    ) -> None:
        if k < 1:
            raise InputError(f"A list needs at least one item, not {k}.")
        if unknown_users not in ("popular", "skip"):
            raise InputError(f"unknown_users is 'popular' or 'skip', not '{unknown_users}'.")
        if only not in (None, NEW, REPEATS):
            raise InputError(f"only is '{NEW}' or '{REPEATS}', not '{only}'.")
        target = serving.split.target
        if only == REPEATS and not target.repeats:
            raise InputError(
                "This run was not trained to predict repeats. Train one with --split.repeats=keep."
            )
        if exclude is None:
            exclude = PARTS if only == NEW or not target.repeats else ()
        parts = set(PARTS) - _parts(exclude) if only == REPEATS else _parts(exclude)
        self._k, self._serving, self.inputs = min(k, target.n_items), serving, list(inputs)
        self._items = target.items
        candidates, seen = self._allowed(allow, block), target.owned(parts)
        self._ranker = Ranker(candidates, seen, seed, n_known=n_known, only_seen=only == REPEATS)
        self._reasons = _REASONS if reasons else ()
        self._schema = pa.schema(
            [*SCHEMA, *(pa.field(name, pa.string()) for name in self._reasons)]
        )

        ids = target.users[1:] if users is None else users
        # An unknown user is scored as the padding user, who has no history and gets popular items.
        numbers = target.users.get_indexer(ids).clip(min=0)
        basis = np.where(numbers > 0, serving.basis[numbers], "unknown")
        taken = (seen[numbers][:, : len(candidates)] > 0) @ candidates.astype(int)
        basis[taken == (0 if only == REPEATS else candidates.sum())] = "nothing_left"
        self.served = dict(Counter(basis))
        fate = "get the most popular items" if unknown_users == "popular" else "are skipped"
        for name, notice in (
            ("unknown", f"are unknown to the run: they {fate}"),
            ("nothing_left", "have no item left that may be listed, and get no list"),
        ):
            if name in self.served:
                log.warning("%d of %d users %s.", self.served[name], len(ids), notice)
        kept = (numbers > 0) | (unknown_users == "popular")
        self._ids, self._numbers = ids[kept], numbers[kept]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return (table.to_pandas() for table in self._tables())

    def to_frame(self) -> pd.DataFrame:
        frame = pa.concat_tables([self._schema.empty_table(), *self._tables()]).to_pandas()
        frame.attrs["served"] = self.served
        return frame

    def write(self, path: str | Path) -> None:
        """Write a `.csv` or `.parquet` file at `path`, which appears only once it is whole. It
        replaces earlier lists, and no other file."""
        path = Path(path).expanduser()
        writers = {".csv": self.write_csv, ".parquet": self._write_parquet}
        if path.suffix.lower() not in writers:
            raise InputError(f"{path}: end the name in .csv or .parquet, to choose the format.")
        with (
            exporting(path, _holds_lists_or_nothing, inputs=self.inputs, cure=_CURE) as partial,
            partial.open("wb") as file,
        ):
            writers[path.suffix.lower()](file)

    def write_csv(self, file: BinaryIO) -> None:
        file.write(",".join(self._schema.names).encode() + b"\n")
        for table in self._tables(for_spreadsheet=True):
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))

    def _write_parquet(self, file: BinaryIO) -> None:
        with parquet.ParquetWriter(file, self._schema) as writer:
            for table in self._tables():
                writer.write_table(table)

    def _tables(self, for_spreadsheet: bool = False) -> Iterator[pa.Table]:
        user_ids, item_ids, titles = (
            pa.array(texts, pa.string())
            for texts in (self._ids, self._items.index, self._items.title)
        )
        if for_spreadsheet:
            user_ids, item_ids, titles = (
                guard_ids(user_ids),
                guard_ids(item_ids),
                guard_text(titles),
            )
        # A score's last digit depends on its batch, so batches ignore the number of processes.
        step = max(FEWEST_USERS_A_BATCH, len(self._numbers) // _FEWEST_BATCHES)
        step = max(1, min(step, ROWS_A_BATCH // self._k))
        starts = range(0, len(self._numbers), step)
        ranked = GROUP.map(self._rank, [self._numbers[start : start + step] for start in starts])
        for start, (top, scores, reasons) in zip(starts, ranked, strict=True):
            rows, places = top.nonzero()
            items = top[rows, places]
            columns = [
                user_ids.take(start + rows),
                places + 1,
                item_ids.take(items),
                scores[rows, places],
                titles.take(items),
                *(map(guard_text, reasons) if for_spreadsheet else reasons),
            ]
            yield pa.table(columns, schema=self._schema)

    def _rank(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[pa.Array]]:
        with ONE_AT_A_TIME:
            top, scores = self._ranker.top(self._serving, users, self._k)
            found = find_reasons(self._serving, users, top) if self._reasons else {}
        return top, scores, [pa.array(found[name], pa.string()) for name in self._reasons]

    def _allowed(self, allow: pd.Index | None, block: pd.Index | None) -> np.ndarray:
        allowed, known = self._serving.split.target.candidates.copy(), self._items.index
        for name, ids in (("allow", allow), ("block", block)):
            if ids is None:
                continue
            unknown = ids.difference(known, sort=False)
            if len(unknown) and len(unknown) == len(ids):
                raise InputError(
                    f"None of the items to {name}, such as '{unknown[0]}', is known to the run. "
                    f"Give item ids of the target domain, such as '{known[1]}'."
                )
            if len(unknown):
                notice = "%d of the %d items to %s are unknown to the run, such as '%s'."
                log.warning(notice, len(unknown), len(ids), name, unknown[0])
            allowed &= known.isin(ids)[: len(allowed)] == (name == "allow")
        if not allowed.any():
            raise InputError("The allow and block lists leave no item that may be recommended.")
        return allowed


def _holds_lists_or_nothing(path: Path) -> bool:
    return not path.stat().st_size or is_exported_lists(path, *_REASONS)


def _parts(exclude: str | Collection[str]) -> set[str]:
    parts = (
        {part.strip() for part in exclude.split(",")} if isinstance(exclude, str) else set(exclude)
    )
    if unknown := parts - {*PARTS, "none"}:
        raise InputError(
            f"Cannot exclude '{min(unknown)}'. Choose from train, valid and test, or none."
        )
    return parts
