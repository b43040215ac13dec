"""A sheet of a spreadsheet's workbook."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from dataset_prep.errors import InputError
from dataset_prep.sources.table import HEADER_WITHIN_LINES, Layout, Table, header_fit

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A spreadsheet keeps 15 digits of a number.
_ROUNDED_FROM = 1e15


def open_workbook(path: Path, content: Path, layout: Layout, names: set[str]) -> Table:
    """Open the one sheet that holds anything, or the one that `layout` names.

    Args:
        path: The file as the user named it.
        content: The workbook itself, unpacked if need be.
        layout: What the user has said of the file.
        names: The plain names of the columns that are expected.
    """
    try:
        with CalamineWorkbook.from_path(content) as book:
            rows = _rows_of_sheet(book, path, layout)
    except CalamineError as error:
        raise InputError(f"{path} is not a whole workbook: {error}. Save it again.") from None
    header = list(layout.header)
    if rows and header and len(header) != len(rows[0]):
        raise InputError(
            f"{path} has {len(rows[0])} columns, and {layout.prefix}header names {len(header)}. "
            "Name each of them."
        )
    if rows and not header:
        top = [list(map(_as_text, row)) for row in rows[:HEADER_WITHIN_LINES]]
        above = max(range(len(top)), key=lambda at: header_fit(top[at], at, names))
        header, rows = top[above], rows[above + 1 :]

    def read(positions: Sequence[int]) -> pa.Table:
        columns = [pa.array([_as_text(row[at]) for row in rows], pa.string()) for at in positions]
        return pa.table(columns, names=list(map(str, positions)))

    return Table(header, read)


def _rows_of_sheet(
    book: CalamineWorkbook, path: Path, layout: Layout
) -> Sequence[Sequence[object]]:
    listed, setting = ", ".join(book.sheet_names), f"{layout.prefix}sheet"
    if layout.sheet is not None:
        if layout.sheet not in book.sheet_names:
            raise InputError(
                f"{path} has no sheet '{layout.sheet}'. Its sheets are {listed}. Correct {setting} "
                f"of the domain {layout.domain}."
            )
        return book.get_sheet_by_name(layout.sheet).to_python()
    filled = [sheet for sheet in map(book.get_sheet_by_name, book.sheet_names) if sheet.height]
    if len(filled) > 1:
        raise InputError(f"{path} has the sheets {listed}. Keep only one{layout.or_set(setting)}")
    return filled[0].to_python() if filled else []


def _as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Written as a spreadsheet shows it, a rounded id is refused like one in its CSV.
        return f"{cell:.5E}" if abs(cell) >= _ROUNDED_FROM else str(int(cell))
    return str(cell)
