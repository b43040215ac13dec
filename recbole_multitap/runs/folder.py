"""A run folder on disk: when it counts as finished, and how it gets there safely."""

import json
import logging
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from dataset_prep.errors import InputError
from dataset_prep.store.files import (
    check_format,
    file_digest,
    fingerprint,
    scratch_folder,
    write_json,
)
from dataset_prep.store.ownership import require_replaceable
from dataset_prep.version import VERSION
from recbole_multitap.training.checkpoint import remove_checkpoints

# Format 3 had one source and no repeats, and is read as it is.
FORMAT_VERSION = 4
log = logging.getLogger("multitap")

_ELSEWHERE = "Choose another --output_dir."
# Checked before training. A model's own files are known only afterwards, and are checked then.
_USUAL_FILES = (
    *("result.json", "users.parquet", "tested.safetensors"),
    *(f"{r}_{kind}.parquet" for r in ("source", "target") for kind in ("items", "interactions")),
)


class RunFolder:
    """`run.json` holds every other file's checksum. `result.json` arrives last, so a folder that
    has it is finished.

    Args:
        path: The folder, which need not exist.
        inputs: Files that a run here reads, and so may not replace.
    """

    def __init__(self, path: Path, inputs: Collection[Path] = ()) -> None:
        self.path, self._inputs = path, inputs
        self.record = path / "run.json"
        self.result = path / "result.json"
        self._work = path / ".unfinished"
        self.checkpoints = self._work / "checkpoints"

    def needs_training(self, key: str, overwrite: bool) -> bool:
        """False if the run `key` is finished here, and not to be replaced by `overwrite`. Anything
        else that would be lost is an error."""
        if not overwrite and self.result.exists() and self.record.exists():
            cure = "Choose another --output_dir, or give --overwrite=true."
            try:
                record = self.open()
            except InputError as error:
                raise InputError(f"{error} In a study, remove this run's folder.") from None
            if record["key"] != key:
                is_ours = record.get("release") == VERSION
                other = "with other settings or data" if is_ours else "of another release"
                raise InputError(f"{self.path} holds a finished run {other}. {cure}")
            log.info("%s already holds this run.", self.path)
            return False
        if not (overwrite or self._work.exists()) and any(self.path.glob("[!.]*")):
            raise InputError(f"{self.path} is not empty, and is not a whole run. {_ELSEWHERE}")
        self._replaceable(_USUAL_FILES)
        # Claimed at once, since the run may put its data_path here.
        self._work.mkdir(parents=True, exist_ok=True)
        return True

    def staging(self) -> AbstractContextManager[Path]:
        """An empty place for the run's files. An earlier run stays whole until `publish`."""
        return scratch_folder(self._work, "staged")

    def publish(self, staged: Path, record: dict[str, Any], result: dict[str, Any]) -> None:
        """Move in the files of `staged`, with the contents of `run.json` and `result.json`."""
        write_json(staged / self.result.name, result)
        files = {file.name: file_digest(file) for file in sorted(staged.iterdir())}
        record = {"format_version": FORMAT_VERSION, "release": VERSION, **record, "files": files}
        for path in sorted(self._replaceable(files), key=lambda path: path != self.result):
            path.unlink()
        write_json(self.record, record | {"checksum": fingerprint(record)})
        for name in sorted(files, key=lambda name: name == self.result.name):
            (staged / name).replace(self.path / name)

    def _replaceable(self, names: Iterable[str]) -> list[Path]:
        """The files of the run that is here, as it wrote them. Raises if one of `names` is not."""
        record = self._whole_record()
        digests = record["files"] if record else {}
        listed = (path for path in self.path.glob("*") if path.name in digests and path.is_file())
        ours = [path for path in listed if file_digest(path) == digests[path.name]]
        require_replaceable(
            [self.record, *ours, *(self.path / name for name in names)],
            lambda path: path in ours or (path == self.record and record is not None),
            inputs=self._inputs,
            cure=_ELSEWHERE,
        )
        return ours

    def tidy(self) -> None:
        """Remove the checkpoints, once the run is finished."""
        remove_checkpoints(self.checkpoints)
        for folder in (self.checkpoints, self._work):
            with suppress(OSError):
                folder.rmdir()

    def open(self) -> dict[str, Any]:
        """The record of a finished run, once every file is known to be as it was written."""
        if not self.result.exists() and self._work.exists():
            raise InputError(f"{self.path} is unfinished. Repeat its command to resume it.")
        if not self.record.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        record = self._whole_record()
        if record is None:
            raise self._damaged(self.record.name, "is cut short or altered")
        if record["format_version"] == 1:
            raise InputError(f"{self.path} is from before the first release. Train it again.")
        for name, digest in record["files"].items():
            if not (self.path / name).is_file():
                raise self._damaged(name, "is missing")
            if file_digest(self.path / name) != digest:
                raise self._damaged(name, "is cut short or altered")
        return record

    def _whole_record(self) -> dict[str, Any] | None:
        try:
            record = json.loads(self.record.read_bytes())
            check_format(record["format_version"], FORMAT_VERSION, self.path)
            return record if record.pop("checksum") == fingerprint(record) else None
        except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
            return None

    def _damaged(self, name: str, fault: str) -> InputError:
        return InputError(
            f"{self.path} is damaged: {name} {fault}. Copy it again, or train it again in another "
            "folder."
        )
