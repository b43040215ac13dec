"""Text with a delimiter between its fields."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from dataset_prep.sources.engine import sql_file, sql_text
from dataset_prep.sources.table import HEADER_WITHIN_LINES, Layout, Table, header_fit

LONGEST_LINE = 2_000_000
_DELIMITERS = ",\t;|"
_LAST_LINE = "EndOfTable"


class MalformedError(Exception):
    """Text that is no table. The message is what follows the file's name."""


def open_delimited(
    database: duckdb.DuckDBPyConnection,
    text: Path,
    layout: Layout,
    names: set[str],
    is_atomic: bool,
) -> Table:
    """Find the header and the delimiter, and tell whether quotes enclose fields.

    Args:
        database: It parses the rows.
        text: A copy of the file in UTF-8, which this changes.
        layout: What the user has said of the file.
        names: The plain names of the columns that are expected.
        is_atomic: Whether it is one of RecBole's files, which have one record a line.
    """
    # DuckDB's sniffer is off: it skips ragged rows and those it takes for comments, uncounted.
    skipped, delimiter, header = _find_header(text, layout, names)
    body = _Body(text, skipped, delimiter, len(header))
    is_by_line = is_atomic or (layout.quoted is None and _has_stray_quotes(body, layout))
    quote = sql_text("" if is_by_line or layout.quoted is False else '"')
    _fence(text, skipped)
    # Spare columns let rows end in idle delimiters.
    spare = [f"c{len(header) + at}" for at in range(8)]
    columns = dict.fromkeys([*(f"c{at}" for at in range(len(header))), *spare], "VARCHAR")

    def read(positions: Sequence[int]) -> pa.Table:
        chosen = [_unquoted(f"c{at}") if is_by_line else f"c{at}" for at in positions]
        table = database.sql(f"""
            SELECT {", ".join(chosen)}, trim(concat({", ".join(spare)})) != '' AS overflows,
                c0 = '{_LAST_LINE}' AS is_last
            FROM read_csv({sql_file(text)}, auto_detect = false, header = false,
                skip = {skipped}, columns = {columns}, delim = {sql_text(delimiter)},
                quote = {quote}, escape = {quote}, null_padding = true, parallel = false,
                max_line_size = {LONGEST_LINE})
        """).to_arrow_table()
        row = table["overflows"].index(True).as_py()
        if row >= 0:
            names_too = f"name every column in {layout.prefix}header"
            raise MalformedError(
                f": row {row + 1} has more fields than the header. Put quotes round a field that "
                f"holds the delimiter{f', or {names_too}' if layout.header else ''}."
            )
        if not any(table["is_last"][-1:].to_pylist()):
            raise MalformedError(open_quote("", layout))
        return table[:-1].drop_columns(["overflows", "is_last"])

    return Table(header, read, is_atomic or delimiter == ",", delimiter)


def open_quote(place: str, layout: Layout) -> str:
    """What follows a file's name in the message for a quote that is left open at `place`."""
    return (
        f"{place}: a field opens a quote that does not close at its end. Close it and double "
        f"those inside{layout.or_set('quoted to false (for a file that never quotes its fields)')}"
    )


def _find_header(text: Path, layout: Layout, names: set[str]) -> tuple[int, str, list[str]]:
    """How many lines stand above the data, the delimiter, and the names of the columns."""
    with text.open(encoding="utf-8") as file:
        # The csv module refuses longer fields, and no header is so long.
        lines = [file.readline()[: csv.field_size_limit()] for _ in range(HEADER_WITHIN_LINES)]
    readings = [
        (above, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for above, line in enumerate(lines)
        for mark in layout.delimiter or _DELIMITERS
    ]
    if layout.header:
        marks: Counter[str] = Counter()
        for _, mark, cells in readings:
            if len(cells) >= len(layout.header):
                # A wrong delimiter cuts quoted fields in two.
                marks[mark] += 1 if any('"' in cell for cell in cells) else 2
        # In a tie, commas and bars are the likeliest to stand inside fields.
        best = max(layout.delimiter or "\t;,|", key=lambda mark: marks[mark])
        if any(map(str.strip, lines)) and not marks:
            raise MalformedError(
                f" has fewer than the {len(layout.header)} columns that {layout.prefix}header "
                f"names. Correct that{layout.or_set('delimiter')}"
            )
        return 0, best, list(layout.header)
    above, mark, cells = max(readings, key=lambda found: header_fit(found[2], found[0], names))
    return above + 1, mark, cells


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    text: Path
    skipped: int
    delimiter: str
    width: int

    def lines(self) -> Iterator[str]:
        with self.text.open(encoding="utf-8") as file:
            yield from islice(file, self.skipped, None)

    def is_whole_row(self, line: str) -> bool:
        """Whether the line has a field for each column, were quotes ordinary characters."""
        fields = line.split(self.delimiter)
        if (self.delimiter != "\t" or len(fields) > self.width) and self._quotes_delimiter(line):
            return False
        return len(fields) >= self.width and not "".join(fields[self.width :]).strip()

    def _quotes_delimiter(self, line: str) -> bool:
        mark = re.escape(self.delimiter)
        fields = re.findall(f'(?:^|{mark})"((?:[^"]|"")*)" *(?={mark}|$)', line)
        return any(self.delimiter in field for field in fields)

    def first_open_quote(self) -> int | None:
        """The first line with a field that opens a quote and does not end by closing it."""
        mark = rf"\x{{{ord(self.delimiter):x}}}"
        pattern = (
            rf'(?m)(?:^|{mark})"(?:[^"\n{mark}]|"")*(?:[\n{mark}]|"[^"\n {mark}]|" +[^ \n{mark}])'
        )
        line = self.skipped + 1
        with self.text.open("rb") as file:
            for _ in range(self.skipped):
                file.readline()
            while block := file.read(2**20) + file.readline():
                if b'"' in block:
                    at = pc.find_substring_regex(pa.scalar(block + b"\n"), pattern).as_py()
                    if at >= 0:
                        return line + block.count(b"\n", 0, at)
                line += block.count(b"\n")
        return None


def _has_stray_quotes(body: _Body, layout: Layout) -> bool:
    """Whether quotes are ordinary characters, two of which would swallow the rows between them.

    Tab-separated text often has them. Other delimiters are meant to be quoted, so there the user
    is asked.
    """
    if body.width < 2:
        return False
    is_tabbed = body.delimiter == "\t"
    # A field that is rightly quoted round a delimiter or a line break ends this search early.
    if (line := body.first_open_quote()) is None:
        return False
    if all(body.is_whole_row(row) or not row.strip(body.delimiter + " \n") for row in body.lines()):
        if is_tabbed:
            return True
    elif not is_tabbed or (line := _first_swallowing_line(body)) is None:
        return False
    raise MalformedError(
        open_quote(f", line {line}", layout)
        + (" If that field does span lines, set quoted to true." if layout.domain else "")
    )


def _first_swallowing_line(body: _Body) -> int | None:
    """Where a quoted field starts that holds a line break and a whole row's worth of tabs."""
    records, start = csv.reader(body.lines(), delimiter="\t"), 1
    try:
        for record in records:
            if any("\n" in field and field.count("\t") >= body.width - 1 for field in record):
                return body.skipped + start
            start = records.line_num + 1
    except csv.Error:
        # Its limit on a field's length, which swallowed rows soon pass.
        return body.skipped + start
    return None


def _fence(text: Path, skipped: int) -> None:
    """DuckDB silently loses the rows after a quote that never closes. So the lines that it skips
    lose their quotes, and a last line is added whose arrival shows that nothing was lost."""
    with text.open("r+b") as file:
        top = b"".join(file.readline() for _ in range(skipped))
        file.seek(0)
        file.write(top.replace(b'"', b" "))
        file.seek(0, os.SEEK_END)
        file.write(f"\n{_LAST_LINE}\n".encode())


def _unquoted(column: str) -> str:
    return f"""CASE WHEN regexp_full_match({column}, '"([^"]|"")*"')
        THEN replace({column}[2:-2], '""', '"') ELSE {column} END"""
