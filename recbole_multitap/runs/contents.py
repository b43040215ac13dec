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

from dataset_prep.config.preparation import as_blocks, roles
from dataset_prep.store.files import replacing
from recbole_multitap.config.settings import Settings, TrainingSettings
from recbole_multitap.data.split import DomainSplit, Split
from recbole_multitap.data.titles import EncodedTitles, distinct_titles
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.frozen import Frozen
from recbole_multitap.models.registry import create_model, model_config
from recbole_multitap.runtime.tensor_files import write_tensors

# Starts the names of the tables that a `Frozen` model was trained on.
FITTED = "fitted_"
_FACTS = ("name", "counts", "day_first", "same_items", "repeats")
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
    split = serving.split
    # Any other model works out a user's when it is asked, from the data that it then has.
    profiles = model.profiles(split.query()) if model.has_id_weights else {}
    for role, domain in split.domains.items():
        if domain.name in profiles:
            texts = profiles[domain.name].reindex(columns=_PROFILE).rename_axis("user_id")
            _write_table(folder, f"{role}_personas", texts.map(json.dumps, na_action="ignore"))
    lists = {segment: torch.from_numpy(items) for segment, items in tested.items()}
    _write_group(folder, "tested", lists)
    return write_split(folder, split, serving.basis) | write_model(folder, model)


def write_split(
    folder: Path, split: Split, basis: np.ndarray | None = None, prefix: str = ""
) -> dict[str, Any]:
    """The tables of `split`, with each user's `basis`, under names that start with `prefix`."""
    users = pd.DataFrame({"basis": basis, "evaluated": split.evaluated}, split.target.users)
    _write_table(folder, f"{prefix}users", users.rename_axis("user_id"))
    facts = {}
    for role, half in split.domains.items():
        facts[prefix + role] = {name: getattr(half, name) for name in _FACTS}
        for kind in ("items", "listed", "interactions"):
            _write_table(folder, f"{prefix}{role}_{kind}", getattr(half, kind))
    return facts


def write_model(folder: Path, model: Recommender) -> dict[str, Any]:
    """The state of `model`, and the embeddings of the titles that it read."""
    state = model.state()
    for name, tensors in state.items():
        _write_group(folder, name, tensors)
    # Only an update reads them, and that of a model with id weights needs none.
    read = () if model.has_id_weights else model.config.reads_titles
    if titles := EncodedTitles.of(model.data, read):
        _write_group(folder, "titles", {"table": torch.from_numpy(titles.table)})
    return {
        "state": list(state),
        "title_encoder": titles.encoder if titles else None,
        "retrieves": model.retrieves,
    }


def _write_table(folder: Path, name: str, table: pd.DataFrame) -> None:
    with replacing(folder / f"{name}.parquet") as partial:
        table.reset_index(drop=table.index.name is None).to_parquet(partial, index=False)


def _write_group(folder: Path, name: str, tensors: Mapping[str, Tensor]) -> None:
    contiguous = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
    write_tensors(folder / f"{name}.safetensors", contiguous)


class Contents:
    """Reads the files of `folder` as they are needed. `record` is its checked `run.json`."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.record, self.folder = record, folder
        self.users = self._table("users").set_index("user_id")

    @property
    def stored(self) -> "Contents":
        """The contents that lie in `folder`."""
        return self

    def require_current(self, feature: str) -> None:
        """Raise if the run is too old for `feature`."""

    @cached_property
    def settings(self) -> Settings:
        return Settings.model_validate(self.record["settings"] | self.record["training"])

    @cached_property
    def split(self) -> Split:
        """The run's users, items and interactions, without their texts' vectors."""
        return self._split(self.users, "")

    @cached_property
    def fitted(self) -> Split:
        """The split that the model's state belongs to."""
        if f"{FITTED}target" not in self.record:
            return self.split
        return self._split(self._table(f"{FITTED}users").set_index("user_id"), FITTED)

    def _split(self, users: pd.DataFrame, prefix: str) -> Split:
        domains = [
            DomainSplit(
                users=users.index,
                items=self._table(f"{prefix}{role}_items").set_index("item_id"),
                listed=self._table(f"{prefix}{role}_listed").set_index("item_id"),
                interactions=self._table(f"{prefix}{role}_interactions"),
                **self.record[prefix + role],
            )
            for role in self._roles
        ]
        split = Split.of(domains, users.evaluated.to_numpy())
        return split.without_sources(self.record["training"].get("without_sources", ()))

    @property
    def _roles(self) -> list[str]:
        return roles(len(as_blocks(self.record["settings"]["source_domain"])) + 1)

    @property
    def state(self) -> State:
        # A run holds a model's weights for RecBole-CDR's sake even where serving needs none.
        return _LazyState(self, self.record["state"])

    @cached_property
    def fitted_model(self) -> Recommender:
        """The model on the data of `fitted`."""
        settings = TrainingSettings.model_validate(self.record["training"])
        model = create_model(settings)
        model.may_use_index = self.record.get("retrieves", False)
        return model.load(self.fitted.dataset, self.state)

    @cached_property
    def model(self) -> Recommender:
        """The model on the data of `split`."""
        if self.fitted is self.split:
            return self.fitted_model
        return Frozen(self.fitted_model).update(self.split.dataset)

    @cached_property
    def serving(self) -> Serving:
        return Serving(self.model, self.split, self.users.basis.to_numpy(object))

    @property
    def model_files(self) -> list[str]:
        """The names of the files that hold the model's state and its personas."""
        names = [f"{group}.safetensors" for group in self.record["state"]]
        names += [f"{role}_personas.parquet" for role in self._roles]
        return [name for name in names if name in self.record["files"]]

    @cached_property
    def titles(self) -> EncodedTitles | None:
        """Those that the model read."""
        if self.record["title_encoder"] is None:
            return None
        read, encoder = model_config(self.settings).reads_titles, self.record["title_encoder"]
        texts = distinct_titles(self.split.dataset, read, encoder)[1]
        table = self.tensors("titles")["table"].numpy()
        return EncodedTitles(texts, table, encoder)

    def tensors(self, name: str) -> dict[str, Tensor]:
        """The group `name` of the model's state, the `titles`, or the `tested` lists."""
        return load((self.folder / f"{name}.safetensors").read_bytes())

    def profile(self, role: str, user: str) -> dict[str, Any] | None:
        """The `user`'s writer, levels, personas and attention in one domain, if there are any."""
        if f"{role}_personas.parquet" not in self.record["files"] or (
            self.record.get("updated") and not isinstance(self.model, Frozen)
        ):
            query = self.split.query(self.users.index.get_indexer([user]))
            profiles = {} if self.model.has_id_weights else self.model.profiles(query)
            found = profiles.get(self.split.domains[role].name, pd.DataFrame())
            return {"attention": {}} | found.loc[user].to_dict() if user in found.index else None
        found = self._table(f"{role}_personas", filters=[("user_id", "==", user)])
        if found.empty:
            return None
        return {"attention": {}} | found[_PROFILE].iloc[0].dropna().map(json.loads).to_dict()

    def _table(self, name: str, **options: Any) -> pd.DataFrame:
        return pd.read_parquet(self.folder / f"{name}.parquet", **options)


class _LazyState(dict[str, Mapping[str, Tensor]]):
    def __init__(self, contents: Contents, groups: list[str]) -> None:
        super().__init__({name: {} for name in groups})
        self._contents = contents

    def __getitem__(self, name: str) -> Mapping[str, Tensor]:
        return self._contents.tensors(name)
