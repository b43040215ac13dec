"""A stage's state after an epoch, in one safetensors file."""

import json
import logging
import re
import shutil
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dataset_prep.store.files import PRIVATE_PREFIX, check_format
from recbole_multitap.runtime.tensor_files import write_tensors

FORMAT_VERSION = 1
log = logging.getLogger("multitap")


@dataclass
class Progress:
    epoch: int = 0
    best_epoch: int = 0
    best_score: float | None = None
    seconds: float = 0.0


@dataclass
class Checkpoint:
    """`latest` is empty where it is the `best`. A finished stage keeps only that."""

    progress: Progress = field(default_factory=Progress)
    best: dict[str, Tensor] = field(default_factory=dict)
    latest: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[int, dict[str, Tensor]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        groups = [("best", self.best), ("latest", self.latest), *self.optimizer.items()]
        tensors = {
            f"{group}/{name}": tensor.cpu()
            for group, members in groups
            for name, tensor in members.items()
        }
        facts = {"format_version": FORMAT_VERSION, "progress": asdict(self.progress)}
        facts["checksum"] = _checksum(facts, tensors)
        write_tensors(path, tensors, {"multitap": json.dumps(facts)})

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """None where there is none to use. The same work can always be done again."""
        if not path.exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                facts = json.loads(file.metadata()["multitap"])
                check_format(facts["format_version"], FORMAT_VERSION, path)
                checkpoint = cls(Progress(**facts["progress"]))
                tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
            if facts.pop("checksum", None) not in (None, _checksum(facts, tensors)):
                raise ValueError("the checksum differs")
            for key, tensor in tensors.items():
                group, _, name = key.partition("/")
                members = (
                    checkpoint.optimizer.setdefault(int(group), {})
                    if group.isdigit()
                    else getattr(checkpoint, group)
                )
                members[name] = tensor
        except (SafetensorError, ValueError, KeyError, TypeError):
            log.warning("%s is damaged, so its stage is trained again.", path)
            return None
        return checkpoint


def remove_checkpoints(folder: Path) -> None:
    """Remove the files in `folder` that are named by a stage's key, and our working files."""
    for path in folder.glob("*"):
        if path.name.startswith(PRIVATE_PREFIX) and path.is_dir():
            shutil.rmtree(path)
        elif re.match(rf"[0-9a-f]{{64}}\..*safetensors$|{re.escape(PRIVATE_PREFIX)}", path.name):
            path.unlink()


def _checksum(facts: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps(facts).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
