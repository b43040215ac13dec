"""A run folder on disk: when it counts as finished, and how it gets there safely."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dataset_prep.errors import InputError
from dataset_prep.store.files import check_format, file_digest, fingerprint, write_json

# Version 1 kept MultiTAPPlus's titles, from which its signals are computed on opening.
FORMAT_VERSION = 2
log = logging.getLogger("multitap")


class RunFolder:
    """`run.json` holds every other file's checksum. `result.json` arrives last, so a folder that
    has it is finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.result = path / "result.json"
        self._work = path / ".unfinished"
        self.checkpoints = self._work / "checkpoints"
        self._staged = self._work / "staged"

    def holds(self, key: str) -> bool:
        """Whether the run `key` is finished here. Anything else that would be lost is an error."""
        cure = "Choose another --output_dir, or give `run` --overwrite=true."
        if not self.result.exists():
            if not self._work.exists() and any(self.path.glob("[!.]*")):
                raise InputError(f"{self.path} is not empty, and is not a whole run. {cure}")
            # Claimed at once, since the run may put its data_path here.
            self._work.mkdir(parents=True, exist_ok=True)
            return False
        try:
            found = self.open()["key"]
        except InputError as error:
            raise InputError(f"{error} {cure} In a study, remove this run's folder.") from None
        if found != key:
            raise InputError(
                f"{self.path} holds a finished run with other settings or data. {cure}"
            )
        log.info("%s already holds this run.", self.path)
        return True

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty place for the run's files. An earlier run stays whole until `publish`."""
        shutil.rmtree(self._staged, ignore_errors=True)
        self._staged.mkdir(parents=True)
        yield self._staged

    def publish(self, record: dict[str, Any], result: dict[str, Any]) -> None:
        write_json(self._staged / self.result.name, result)
        files = {file.name: file_digest(file) for file in sorted(self._staged.iterdir())}
        record = {"format_version": FORMAT_VERSION, **record, "files": files}
        self.result.unlink(missing_ok=True)
        for path in self._earlier_files():
            path.unlink()
        write_json(self.record, record | {"checksum": fingerprint(record)})
        for name in sorted(files, key=lambda name: name == self.result.name):
            (self._staged / name).replace(self.path / name)

    def _earlier_files(self) -> list[Path]:
        """Those of the run that is being replaced, and none that the user has put beside them."""
        try:
            names = json.loads(self.record.read_bytes())["files"]
            return [path for path in self.path.iterdir() if path.name in names]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return []

    def tidy(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)

    def open(self) -> dict[str, Any]:
        """The record of a finished run, once every file is known to be as it was written."""
        if not self.result.exists() and self._work.exists():
            raise InputError(f"{self.path} is unfinished. Repeat its `multitap run` to resume it.")
        if not self.record.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        try:
            record = json.loads(self.record.read_bytes())
            check_format(record["format_version"], FORMAT_VERSION, self.path)
            whole = record.pop("checksum") == fingerprint(record)
        except (ValueError, KeyError, TypeError):
            whole = False
        if not whole:
            raise self._damaged(self.record.name, "is cut short or altered")
        for name, digest in record["files"].items():
            if not (self.path / name).is_file():
                raise self._damaged(name, "is missing")
            if file_digest(self.path / name) != digest:
                raise self._damaged(name, "is cut short or altered")
        return record

    def _damaged(self, name: str, fault: str) -> InputError:
        return InputError(
            f"{self.path} is damaged: {name} {fault}. Copy it again, or train it again."
        )
