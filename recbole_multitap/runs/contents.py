"""The files of a finished run, written and read. None of them is a pickle."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load
from torch import Tensor

from dataset_prep.store.files import replacing
from recbole_multitap.config.settings import TrainingSettings
from recbole_multitap.data.split import DomainSplit, Split
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.models.base import Recommender
from recbole_multitap.models.registry import create_model
from recbole_multitap.runtime.tensor_files import write_tensors

_PROFILE = ["writer", "levels", "personas", "attention"]


def write_contents(
    folder: Path, model: Recommender, serving: Serving, tested: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Write a run's files, and return what `Contents` needs to know beside them.

    Args:
        folder: An empty one.
        model: The model to serve with.
        serving: Its split, and the basis of each user's list.
        tested: The lists that were tested, by segment.
    """
    split, state = serving.split, model.state()
    users = {"user_id": split.target.users, "basis": serving.basis, "evaluated": split.evaluated}
    tables, profiles = {"users": pd.DataFrame(users)}, model.profiles(split.query())
    facts: dict[str, Any] = {"state": list(state)}
    for role, domain in (("source", split.source), ("target", split.target)):
        facts[role] = {"name": domain.name, "counts": domain.counts}
        tables[f"{role}_items"] = domain.items.reset_index()
        tables[f"{role}_interactions"] = domain.interactions
        if domain.name in profiles:
            texts = profiles[domain.name].reindex(columns=_PROFILE).rename_axis("user_id")
            tables[f"{role}_personas"] = texts.map(json.dumps, na_action="ignore").reset_index()
    for name, table in tables.items():
        with replacing(folder / f"{name}.parquet") as partial:
            table.to_parquet(partial, index=False)
    lists = {segment: torch.from_numpy(items) for segment, items in tested.items()}
    for name, members in {**state, "tested": lists}.items():
        tensors = {key: tensor.cpu().contiguous() for key, tensor in members.items()}
        write_tensors(folder / f"{name}.safetensors", tensors)
    return facts


class Contents:
    """Reads the files of `folder` as they are needed. `record` is its checked `run.json`."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.record, self._folder = record, folder
        self.users = self._table("users").set_index("user_id")

    @cached_property
    def split(self) -> Split:
        """The run's users, items and interactions, without their texts' vectors."""
        source, target = map(self._domain, ("source", "target"))
        return Split.of(source, target, self.users.evaluated.to_numpy(), synthetic=False)

    def _domain(self, role: str) -> DomainSplit:
        return DomainSplit(
            users=self.users.index,
            items=self._table(f"{role}_items").set_index("item_id"),
            interactions=self._table(f"{role}_interactions"),
            **self.record[role],
        )

    @cached_property
    def model(self) -> Recommender:
        """As it was fitted."""
        # A run holds a model's weights for RecBole-CDR's sake even where serving needs none.
        state = _LazyState(self, self.record["state"])
        settings = TrainingSettings.model_validate(self.record["training"])
        return create_model(settings).load(self.split.dataset, state)

    def tensors(self, name: str) -> dict[str, Tensor]:
        """The group `name` of the model's state, or the `tested` lists."""
        return load((self._folder / f"{name}.safetensors").read_bytes())

    def profile(self, role: str, user: str) -> dict[str, Any] | None:
        """The `user`'s writer, levels, personas and attention in one domain, if there are any."""
        if f"{role}_personas.parquet" not in self.record["files"]:
            return None
        found = self._table(f"{role}_personas", filters=[("user_id", "==", user)])
        if found.empty:
            return None
        return {"attention": {}} | found[_PROFILE].iloc[0].dropna().map(json.loads).to_dict()

    def _table(self, name: str, **options: Any) -> pd.DataFrame:
        return pd.read_parquet(self._folder / f"{name}.parquet", **options)


class _LazyState(dict[str, Mapping[str, Tensor]]):
    def __init__(self, contents: Contents, groups: list[str]) -> None:
        super().__init__({name: {} for name in groups})
        self._contents = contents

    def __getitem__(self, name: str) -> Mapping[str, Tensor]:
        return self._contents.tensors(name)
