"""Telling our files by their content, where no record names them."""

import re
from base64 import b64encode
from pathlib import Path

import pyarrow as pa
import yaml
from pyarrow import parquet

LIST_COLUMNS = ["user_id", "rank", "item_id", "score", "title"]
# Arrow quotes every text and no number. A spreadsheet or pandas that saved the file would not.
_FIRST_LISTED = re.compile(rb'"(?:[^"]|"")*",1,"')
_PAGE_START = b'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
_PAGE_STYLE = b"<style>\nbody { font: 16px/1.5 system-ui, sans-serif; color: #1f2933;"
_STUDIES = ("comparison", "ablation", "tuning", "heterogeneity")
_TABLE_STARTS = {
    "comparison.csv": b"model,",
    "ablation.csv": b"ablation,variant,",
    "stages.csv": b"stage,seconds\n",
    "trials.csv": b"trial,",
    "preservation.csv": b"domain,criterion,base,level,",
    "shifts.csv": b"domain,criterion,base,level,",
}


def is_exported_lists(path: Path, *optional: str) -> bool:
    """Whether a file holds recommendation lists as we write them, in CSV or Parquet.

    Args:
        path: An existing file.
        *optional: Columns that may stand among `LIST_COLUMNS`.
    """
    with path.open("rb") as file:
        header, first_row = file.readline(4096), file.read(4096)
    if header.startswith(b"PAR1"):
        try:
            schema = parquet.read_schema(path)
        except (OSError, pa.ArrowException):
            return False
        # Pandas leaves its mark on a table that the user saved again.
        names, is_as_written = schema.names, schema.pandas_metadata is None
    else:
        names = header.decode(errors="replace").removesuffix("\n").split(",")
        is_as_written = not first_row or _FIRST_LISTED.match(first_row) is not None
    return is_as_written and [name for name in names if name not in optional] == LIST_COLUMNS


def is_earlier_report(path: Path) -> bool:
    """Whether a file belongs to a study of release 0.2.0, which kept no record of its files.

    Args:
        path: An existing file. Its page, `report.html`, vouches for the others.
    """
    if path.name == "best.yaml":
        return path.with_name("study.sqlite").is_file() and _is_preset(path)
    page_path = path.with_name("report.html")
    start = _start(page_path)
    if not (start.startswith(_PAGE_START) and _PAGE_STYLE in start):
        return False
    if path.suffix in (".png", ".pdf"):
        image = path.with_suffix(".png")
        is_shown = _start(image).startswith(b"\x89PNG") and (
            b64encode(image.read_bytes()) in page_path.read_bytes()
        )
        return is_shown and b"Matplotlib" in path.read_bytes()
    if path.stem in _STUDIES and path.suffix == ".tex":
        return _start(path).startswith(b"% Needs \\usepackage{booktabs}.\n")
    if path.stem in _STUDIES and path.suffix == ".md":
        return re.match(rb"# (Abl|Tun|Het|.* to ).*\n\n## ", _start(path)) is not None
    if path.name in _TABLE_STARTS:
        return _start(path).startswith(_TABLE_STARTS[path.name])
    return path == page_path


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _is_preset(path: Path) -> bool:
    content = path.read_bytes().replace(b"\r\n", b"\n")
    try:
        preset = yaml.safe_load(content)
        # A comment or another layout is the user's work.
        return set(preset) == {"model", "models"} and yaml.safe_dump(preset).encode() == content
    except (yaml.YAMLError, TypeError):
        return False
