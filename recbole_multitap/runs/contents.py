"""The files of a finished run, written and read. None of them is a pickle."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load

from dataset_prep.store.files import replacing
from recbole_multitap.data import ITEM_FACTS, Domain, Pair, TextFeatures
from recbole_multitap.plus.scorer import SignalScorer
from recbole_multitap.evaluation.ranking import VectorScorer
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.runtime.tensor_files import write_tensors

_PROFILE = ["writer", "levels", "personas", "attention"]


def write_contents(
    folder: Path,
    pair: Pair,
    serving: Serving,
    tensors: dict[str, dict[str, torch.Tensor]],
    profiles: dict[str, pd.DataFrame],
) -> dict[str, Any]:
    """Write the files, and return what `Contents` needs to know beside them."""
    tables = {"users": pd.DataFrame({"user_id": pair.target.users, "basis": serving.basis})}
    tensor_files = dict(tensors)
    facts: dict[str, Any] = {"has_vectors": isinstance(serving.model, VectorScorer)}
    for role, domain in (("source", pair.source), ("target", pair.target)):
        facts[role] = {"name": domain.name, "n_users": domain.n_users, "n_items": domain.n_items}
        tables[f"{role}_items"] = domain.items[ITEM_FACTS].reset_index()
        tables[f"{role}_rows"] = domain.rows
        if role in profiles:
            texts = profiles[role].reindex(columns=_PROFILE).rename_axis("user_id")
            tables[f"{role}_personas"] = texts.map(json.dumps, na_action="ignore").reset_index()
        if domain.titles and not isinstance(serving.model, VectorScorer | SignalScorer):
            arrays = vars(domain.titles).items()
            tensor_files[f"{role}_titles"] = {name: torch.tensor(array) for name, array in arrays}
    for name, table in tables.items():
        with replacing(folder / f"{name}.parquet") as partial:
            table.to_parquet(partial, index=False)
    if isinstance(serving.model, VectorScorer):
        vectors = {"users": serving.model.users, "items": serving.model.items}
        tensor_files["vectors"] = {name: tensor.contiguous() for name, tensor in vectors.items()}
    elif isinstance(serving.model, SignalScorer):
        tensor_files["signals"] = serving.model.signals.tensors()
    for name, members in tensor_files.items():
        write_tensors(folder / f"{name}.safetensors", members)
    return facts


class Contents:
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self._folder, self._record = folder, record
        self.users = pd.read_parquet(folder / "users.parquet").set_index("user_id")

    def has(self, file: str) -> bool:
        return file in self._record["files"]

    def domain(self, role: str) -> Domain:
        titles = None
        if self.has(f"{role}_titles.safetensors"):
            titles = TextFeatures(
                **{name: t.numpy() for name, t in self.tensors(f"{role}_titles").items()}
            )
        return Domain(
            titles=titles,
            users=self.users.index,
            items=pd.read_parquet(self._folder / f"{role}_items.parquet").set_index("item_id"),
            rows=pd.read_parquet(self._folder / f"{role}_rows.parquet"),
            **self._record[role],
        )

    def tensors(self, name: str) -> dict[str, torch.Tensor]:
        return load((self._folder / f"{name}.safetensors").read_bytes())

    def profile(self, role: str, user: str) -> dict[str, Any] | None:
        """The user's writer, levels, personas and attention, where the run has any."""
        name = f"{role}_personas.parquet"
        if not self.has(name):
            return None
        found = pd.read_parquet(self._folder / name, filters=[("user_id", "==", user)])
        if found.empty:
            return None
        return {"attention": {}} | found[_PROFILE].iloc[0].dropna().map(json.loads).to_dict()
