"""The one rule for output: replace or delete only what we can tell that we wrote, and no input."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from dataset_prep.errors import InputError
from dataset_prep.store.files import file_digest, locked, private_path, replacing, write_json

# Tells from an existing file whether we wrote it. `store.recognise` has some.
IsOurs = Callable[[Path], bool]


def require_replaceable(
    paths: Iterable[Path], is_ours: IsOurs, *, inputs: Collection[Path] = (), cure: str
) -> None:
    """Raise unless each path is free, or is a file of ours that the command does not read.

    Args:
        paths: All that is about to be written or deleted.
        is_ours: Asked of each of them that exists.
        inputs: The files, folders of files and patterns that the command reads.
        cure: A sentence that says how to write elsewhere.

    Example:
        >>> require_replaceable(
        ...     [run / name for name in new_files],
        ...     lambda path: path.name in earlier_record["files"],
        ...     inputs=input_paths(settings),
        ...     cure="Choose another --output_dir.",
        ... )
    """
    for path in filter(os.path.lexists, paths):
        if any(_reads(Path(source), path) for source in inputs):
            raise InputError(f"{path} is an input, so it is not replaced. {cure}")
        if not (path.is_file() and is_ours(path)):
            raise InputError(
                f"{path} exists, and is not as Multi-TAP wrote it, so it is not replaced. "
                f"{cure} Or move it away."
            )


@contextmanager
def exporting(
    path: Path, is_ours: IsOurs, *, inputs: Collection[Path] = (), cure: str
) -> Iterator[Path]:
    """Yield a path to write one file to, which becomes `path` once it is whole.

    Args:
        path: Anywhere that the user chose. Nothing else is left beside it.
        is_ours: Tells an earlier export by its content, so that it may have been moved.
        inputs: As for `require_replaceable`.
        cure: As for `require_replaceable`.
    """
    require_replaceable([path], is_ours, inputs=inputs, cure=cure)
    # A link is the user's, and stays.
    with replacing(path.resolve() if path.is_symlink() else path) as partial:
        yield partial
        require_replaceable([path], is_ours, inputs=inputs, cure=cure)


class OutputFolder:
    """A folder that may hold the user's files too. A hidden record has the checksums of ours.

    Args:
        path: The folder, which need not exist.
        inputs: As for `require_replaceable`.
        is_ours: Asked of a file that the record does not name, as in a folder of release 0.2.0.
        cure: As for `require_replaceable`.

    Example:
        >>> folder = OutputFolder(Path("runs/study"), is_ours=is_earlier_report)
        >>> folder.check(["report.html"])  # before the long work
        >>> folder.write({"report.html": page, "comparison.csv": table})
    """

    def __init__(
        self,
        path: Path,
        *,
        inputs: Collection[Path] = (),
        is_ours: IsOurs = lambda path: False,
        cure: str = "Choose another --output_dir.",
    ) -> None:
        self.path = path
        self._inputs, self._is_unrecorded_ours, self._cure = inputs, is_ours, cure
        self._record = private_path(path, "files.json")

    def check(self, names: Iterable[str]) -> None:
        """Raise if `write` would refuse any of these file names. It changes nothing."""
        digests = self._digests()

        def is_ours(path: Path) -> bool:
            if path.name in digests:
                return file_digest(path) in digests[path.name]
            return self._is_unrecorded_ours(path)

        paths = (self.path / name for name in names)
        require_replaceable(paths, is_ours, inputs=self._inputs, cure=self._cure)

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write all of `files`, by name, or refuse before any. It takes the folder's lock."""
        with locked(self.path / ".lock"):
            self.check(files)
            digests = self._digests()
            # What `is_ours` goes by may be among the files that are replaced now.
            for path in self.path.glob("[!.]*"):
                if path.name not in digests and path.is_file() and self._is_unrecorded_ours(path):
                    digests[path.name] = [file_digest(path)]
            for name, content in files.items():
                with replacing(self.path / name) as partial:
                    partial.write_bytes(content)
                    # Both versions count as ours, since a kill may leave either.
                    versions = (path for path in (self.path / name, partial) if path.exists())
                    digests[name] = list(map(file_digest, versions))
                    write_json(self._record, digests)

    def _digests(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self._record.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
            return {}


def _reads(source: Path, path: Path) -> bool:
    """Whether reading `source` reads `path`, under any spelling or link."""
    if not path.exists():
        return False
    if not source.exists():
        return fnmatch(str(path.resolve()), str(source.resolve()))
    return source.samefile(path) or (source.is_dir() and source.samefile(path.parent))
