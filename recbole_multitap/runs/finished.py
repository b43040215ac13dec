"""What a finished run can do. It needs only its own folder."""

import json
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch

from dataset_prep.errors import InputError
from dataset_prep.store.folder import PARTS
from recbole_multitap.data import Domain, Pair
from recbole_multitap.plus.scorer import SignalScorer
from recbole_multitap.evaluation.ranking import Scorer, VectorScorer
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.runs.lists import Ids, Lists
from recbole_multitap.evaluation.serving import POPULAR, Serving
from recbole_multitap.config.settings import TrainingSettings


class Run:
    """A trained model with its users and items. `result` is the content of `result.json`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        folder = RunFolder(self.path)
        self._record = folder.open()
        self._contents = Contents(self.path, self._record)
        self.result: dict[str, Any] = json.loads(folder.result.read_bytes())
        self.files = [(self.path / name).resolve() for name in self._record["files"]]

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
        """The top `k` target items of `users` (default: all), as `user_id`, `rank`, `item_id`,
        `score` and `title`.

        `exclude` names the parts of a user's own rows to leave out. `allow` limits the lists to
        those items, and `block` bars those. A wholly unknown user gets the most popular items, or
        is skipped. `attrs["served"]` of the table counts the users by the basis of their lists.
        """
        lists = self.lists(
            users, k, exclude=exclude, allow=allow, block=block, unknown_users=unknown_users
        )
        return lists.to_frame()

    def lists(self, users: Ids | None = None, k: int = 20, **options: Any) -> Lists:
        """The same as `recommend`, not yet computed: to stream in batches or write to a file."""
        return Lists(self._target, self._serving, self.result["seed"], users, k, **options)

    def explain(self, user: str, k: int = 10) -> dict[str, Any]:
        """A user's levels, personas, attention and recent items by domain, and their list."""
        user = str(user)
        if user not in self.users.index:
            raise InputError(f"The run knows no user '{user}'. Give a user_id from its tables.")
        number = self._contents.users.index.get_loc(user)
        explanation = {"user_id": user, "basis": self.users.basis[user]}
        for role, domain in (("source", self._source), ("target", self._target)):
            rows = domain.rows[domain.rows.user == number]
            rows = rows.sort_values("timestamp", kind="stable").tail(k).iloc[::-1]
            recent = (
                domain.items.iloc[rows.item][["title", "category"]]
                .reset_index()
                .assign(part=rows.part.to_numpy())
            )
            explanation[role] = {
                "domain": domain.name,
                **(self._contents.profile(role, user) or {}),
                "recent": _records(recent),
            }
        explanation["recommendations"] = _records(self.recommend([user], k).drop(columns="user_id"))
        return explanation

    def user_vectors(self) -> pd.DataFrame:
        """A row for each user who has a vector, by id. A score is an inner product."""
        has_vector = self._serving.basis != POPULAR
        vectors = self._vectors().users.numpy()[has_vector]
        return pd.DataFrame(vectors, index=self._contents.users.index[has_vector])

    def item_vectors(self) -> pd.DataFrame:
        """A row for each item of the target's catalogue, by id."""
        ids = self._target.items.index[1 : self._target.n_items]
        return pd.DataFrame(self._vectors().items.numpy()[1:], index=ids, copy=True)

    def _vectors(self) -> VectorScorer:
        if not self._record["has_vectors"]:
            raise InputError(
                f"{self.result['model']} has no user and item vectors to export. "
                "MultiTAP, LightGCN, BPR and NGCF have."
            )
        return VectorScorer(**self._contents.tensors("vectors"))

    @cached_property
    def _source(self) -> Domain:
        return self._contents.domain("source")

    @cached_property
    def _target(self) -> Domain:
        return self._contents.domain("target")

    @cached_property
    def _serving(self) -> Serving:
        basis = self._contents.users.basis.to_numpy(object)
        return Serving(self._scorer(), basis, self._target.popularity)

    def _scorer(self) -> Scorer:
        if self._record["has_vectors"]:
            return self._vectors()
        settings = TrainingSettings.model_validate(self._record["training"])
        weights = self._contents.tensors("weights")
        if self._contents.has("signals.safetensors"):
            signals, without = (
                self._contents.tensors("signals"),
                settings.options.get("without", []),
            )
            return SignalScorer.from_tensors(weights, signals, without)
        # Only now, since RecBole takes seconds to import.
        from recbole_multitap.host.models import restore, scorer_of
        from recbole_multitap.models.recbole.adapter import find_recipe

        pair = Pair(self._source, self._target)
        model = find_recipe(settings.model).build(pair, settings, torch.device("cpu"))
        restore(model, weights)
        return scorer_of(model)


def load_run(path: str | Path) -> Run:
    """Open a run folder. One that is unfinished, damaged or too new raises `InputError`."""
    return Run(path)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
