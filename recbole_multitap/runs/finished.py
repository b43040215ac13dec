"""What a finished run can do. It needs only its own folder."""

import json
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from dataset_prep.errors import InputError
from dataset_prep.sources.ids import normalise_ids, read_id_list
from dataset_prep.store.folder import PARTS
from recbole_multitap.evaluation.serving import POPULAR, Serving
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.runs.format2 import Format2Contents
from recbole_multitap.runs.lists import Lists

# One id, or any number of them. A `Path` names a file of ids.
Ids = str | int | float | Path | Iterable[str | int | float]


class Run:
    """A trained model with its users and items.

    Attributes:
        path: Its folder.
        result: The content of `result.json`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        folder = RunFolder(self.path)
        record = folder.open()
        reader = Format2Contents if record["format_version"] == 2 else Contents
        self._contents = reader(self.path, record)
        self.result: dict[str, Any] = json.loads(folder.result.read_bytes())

    def __repr__(self) -> str:
        result = self.result
        return f"<Run {result['model']}, {result['source']} to {result['target']}, at {self.path}>"

    @property
    def users(self) -> pd.DataFrame:
        """Every user that the run knows, by id, with the `basis` of their list."""
        return self._contents.users.iloc[1:]

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 20,
        *,
        exclude: str | Collection[str] = PARTS,
        allow: Ids | None = None,
        block: Ids | None = None,
        unknown_users: Literal["popular", "skip"] = "popular",
    ) -> pd.DataFrame:
        """Each user's top items in the target.

        Args:
            users: Their ids. By default, everyone.
            k: Items a user.
            exclude: The parts of a user's own interactions to leave out, or `none`.
            allow: List only these items.
            block: Never list these items.
            unknown_users: Whether a wholly unknown user gets the most popular items or is skipped.

        Returns:
            A table of `user_id`, `rank`, `item_id`, `score` and `title`. Its `attrs["served"]`
            counts the users by the basis of their lists.

        Example:
            `load_run("runs/demo").recommend(["1", "2"], k=5, block=["50"])`
        """
        lists = self.lists(
            users, k, exclude=exclude, allow=allow, block=block, unknown_users=unknown_users
        )
        return lists.to_frame()

    def lists(self, users: Ids | None = None, k: int = 20, **options: Any) -> Lists:
        """The same as `recommend`, not yet computed: to stream in batches or write to a file."""
        given = {name: options.pop(name, None) for name in ("allow", "block")}
        options |= {name: self.read_ids(ids, "item_id") for name, ids in given.items()}
        inputs = [ids for ids in (users, *given.values()) if isinstance(ids, Path)]
        chosen, seed = self.read_ids(users, "user_id"), self.result["seed"]
        return Lists(self._serving, seed, chosen, k, **options, inputs=inputs)

    def read_ids(self, ids: Ids | None, column: str) -> pd.Index | None:
        """The distinct `ids` of a `user_id` or `item_id` `column`, spelt as in the run's data."""
        if ids is None:
            return None
        settings = self._contents.record["settings"]
        if isinstance(ids, Path):
            blocks = (settings["target_domain"][key] for key in ("columns", "item_columns"))
            ids = read_id_list(ids, column, [block[column] for block in blocks if column in block])
        known = self._contents.users if column == "user_id" else self._contents.split.target.items
        spelt = normalise_ids(ids, known.index, settings.get("id_matching"))
        return pd.Index(spelt, dtype="string").unique()

    def explain(self, user: str | int, k: int = 10) -> dict[str, Any]:
        """A `user`'s levels, personas, attention and `k` recent items by domain, and their list."""
        ids = self.read_ids([user], "user_id")
        assert ids is not None
        if ids[0] not in self.users.index:
            raise InputError(f"The run knows no user '{user}'. Give a user_id from its tables.")
        user, split = ids[0], self._contents.split
        number = self._contents.users.index.get_loc(user)
        explanation = {"user_id": user, "basis": self.users.basis[user]}
        for role, domain in (("source", split.source), ("target", split.target)):
            own = domain.interactions[domain.interactions["user"] == number]
            own = own[own.part.isin(PARTS)].sort_values("timestamp", kind="stable").tail(k)[::-1]
            recent = domain.items.iloc[own["item"]][["title", "category"]].reset_index()
            explanation[role] = {
                "domain": domain.name,
                **(self._contents.profile(role, str(user)) or {}),
                "recent": _records(recent.assign(part=own.part.to_numpy())),
            }
        explanation["recommendations"] = _records(self.recommend([user], k).drop(columns="user_id"))
        return explanation

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user who has a vector, by id. A score is an inner product."""
        users = np.flatnonzero(self._serving.basis != POPULAR)
        vectors = self._vectors(users)[0].numpy()
        return pd.DataFrame(vectors, index=self._contents.users.index[users])

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item that may be recommended, by id."""
        data = self._contents.split.dataset
        vectors = self._vectors(np.ones(1, int))[1].numpy()[data.candidates]
        return pd.DataFrame(vectors, index=data.target.items.index[data.candidates])

    def _vectors(self, users: np.ndarray) -> tuple[Tensor, Tensor]:
        vectors = self._contents.model.vectors(self._contents.split.query(users))
        if vectors is None:
            raise InputError(
                f"{self.result['model']} has no user and item vectors to export. "
                "MultiTAP, LightGCN, BPR and NGCF have."
            )
        return vectors

    @cached_property
    def _serving(self) -> Serving:
        contents = self._contents
        return Serving(contents.model, contents.split, contents.users.basis.to_numpy(object))


def load_run(path: str | Path) -> Run:
    """Open the run folder `path`. One that is unfinished, damaged or too new raises `InputError`.

    Example:
        `load_run("runs/demo").result["test"]`
    """
    return Run(path)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
