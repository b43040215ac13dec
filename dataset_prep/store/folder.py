"""One domain's prepared folder: its file names, and the manifest that says what is fresh."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dataset_prep.errors import InputError
from dataset_prep.store.files import check_format, file_stamp, write_json

# Version 1 marked no candidates. Its keys name no release, so it is split again.
FORMAT_VERSION = 2
PARTS = ("train", "valid", "test")
STAGES = ("split", "personas", "vectors")


class DomainFolder:
    """`data_path/NAME`, which is where RecBole looks for the dataset NAME."""

    def __init__(self, data_path: Path, name: str) -> None:
        self.name = name
        self.path = data_path / name
        self.manifest = self.path / "manifest.json"
        self.inter = {part: self.path / f"{name}.{part}.inter" for part in PARTS}
        self.item = self.path / f"{name}.item"
        self.items = self.path / "items.parquet"
        self.other_interactions = self.path / "other_rows.parquet"
        self.personas = self.path / "personas.jsonl"
        self.description = self.path / "description.txt"
        self.persona_vectors = self.path / "persona_vectors.npy"
        self.persona_index = self.path / "persona_index.parquet"
        self.item_vectors = self.path / "item_vectors.npy"
        self.item_index = self.path / "item_index.parquet"

    def record(self, stage: str) -> dict[str, Any]:
        """What the manifest says of a finished stage."""
        return self._stages()[stage]

    def is_fresh(self, stage: str, key: str) -> bool:
        """Whether the stage was made from `key` and its files are still as it left them."""
        record = self._stages().get(stage)
        return (
            record is not None
            and record["key"] == key
            and all(
                (self.path / name).is_file() and file_stamp(self.path / name) == stamp
                for name, stamp in record["files"].items()
            )
        )

    def begin(self, stage: str) -> None:
        """Withdraw the stage and those after it, so that a kill cannot leave a stale claim."""
        earlier = STAGES[: STAGES.index(stage)]
        self._write({name: record for name, record in self._stages().items() if name in earlier})

    def finish(self, stage: str, key: str, files: Iterable[Path], **facts: Any) -> None:
        stamps = {file.name: file_stamp(file) for file in files}
        self._write(self._stages() | {stage: {"key": key, **facts, "files": stamps}})

    def _write(self, stages: dict[str, Any]) -> None:
        write_json(self.manifest, {"format_version": FORMAT_VERSION, "stages": stages})

    def _stages(self) -> dict[str, Any]:
        if not self.manifest.exists():
            # A user's own RecBole dataset would lie here under the very names that we write.
            if any(self.path.glob("[!.]*")):
                raise InputError(
                    f"{self.path} holds files that Multi-TAP did not prepare, and they could be "
                    "overwritten. Set data_path to another folder."
                )
            return {}
        try:
            manifest = json.loads(self.manifest.read_bytes())
            check_format(manifest["format_version"], FORMAT_VERSION, self.manifest)
            return dict(manifest["stages"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.manifest} is damaged. Remove {self.path} to prepare it again, or set "
                "data_path to another folder."
            ) from None
