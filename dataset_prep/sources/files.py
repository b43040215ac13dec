"""The cells of a user's table as text, whichever format holds them."""

import csv
import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError
from dataset_prep.sources.engine import first_line, sql_file, sql_text
from dataset_prep.sources.headers import plain_name

MOST_BYTES = 4 * 10**9
MOST_ROWS = 30_000_000
LONGEST_LINE = 2_000_000
HEADER_WITHIN_LINES = 50
ATOMIC_SUFFIXES = (".inter", ".item")
_LAST_LINE = "EndOfTable"


@dataclass(frozen=True)
class Table:
    """`read` takes positions in `header`, and gives those columns with a row for each record.
    `point_is_decimal` is false for a layout that countries with a decimal comma use too."""

    header: Sequence[str]
    read: Callable[[Sequence[int]], pa.Table]
    point_is_decimal: bool = True

    def find(self, name: str) -> list[int]:
        """The columns called `name`, or failing that the ones that differ only in spelling."""
        exact = [at for at, cell in enumerate(self.header) if cell == name]
        return exact or [
            at for at, cell in enumerate(self.header) if plain_name(cell) == plain_name(name)
        ]

    def cells(self, positions: dict[str, int]) -> pd.DataFrame:
        """Trimmed text, null where empty, indexed by row number."""
        batches, trimmed = self.read(list(positions.values())).to_batches()[::-1], []
        while batches:
            # Each is let go once it is trimmed, so that the table is never held twice.
            trimmed.append(
                pa.record_batch([_trimmed(c) for c in batches.pop().columns], list(positions))
            )
        table = pa.Table.from_batches(
            trimmed, pa.schema(dict.fromkeys(positions, pa.large_string()))
        )
        cells = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
        return cells.set_axis(cells.index + 1)


def _trimmed(column: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.equal(text, ""), None, text)


@contextmanager
def open_table(
    database: duckdb.DuckDBPyConnection, path: Path, domain: DomainSettings, expected: Iterable[str]
) -> Iterator[Table]:
    """`expected` are names of columns, by which the header is told from lines above it."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise InputError(f"{path} is not a plain table. Save or unpack it as CSV in UTF-8.")
    if suffix in (".parquet", ".pq"):
        try:
            yield _parquet(database, path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is not whole Parquet: {first_line(error)} Export it again."
            ) from None
        return
    with TemporaryDirectory() as folder:
        text = Path(folder) / "table"
        _decode(path, text, domain)
        try:
            if suffix in (".jsonl", ".ndjson", ".json"):
                yield _json(database, text)
            else:
                yield _delimited(database, text, domain, expected, suffix in ATOMIC_SUFFIXES)
        except (duckdb.InvalidInputException, duckdb.ConversionException, csv.Error) as error:
            raise InputError(f"{path}{_explain(error)}") from None


def check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds over {MOST_BYTES // 10**9} GB, the limit for a table. Export fewer "
            "columns or users, or save it as Parquet."
        )


def _check_rows(path: Path, rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"{path} has over {MOST_ROWS:,} rows, the limit for a table. Export fewer users."
        )


def _decode(path: Path, copy: Path, domain: DomainSettings) -> None:
    """DuckDB takes few encodings and one kind of line end a file, so it reads a plain copy."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    advice = f"Save it as UTF-8, or set encoding (cp1252, utf-16) for the domain {domain.dataset}."
    rows = -1
    try:
        with opener(path, "rt", encoding=domain.encoding) as file, copy.open("wb") as target:
            while block := file.read(2**20):
                if "\0" in block:
                    raise UnicodeError("it holds null characters")
                target.write(block.replace("\ufeff", "").encode())
                check_size(path, target.tell())
                rows += block.count("\n")
                _check_rows(path, rows)
    except UnicodeError:
        raise InputError(f"{path} is not {domain.encoding} text. {advice}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged archive: {error}. Copy it again.") from None


def _delimited(
    database: duckdb.DuckDBPyConnection,
    text: Path,
    domain: DomainSettings,
    expected: Iterable[str],
    is_atomic: bool,
) -> Table:
    # DuckDB's sniffer is off: it skips ragged rows and those it takes for comments, uncounted.
    above, delimiter, header = _find_header(text, domain.delimiter, expected)
    _fence(text, above + 1)
    # An atomic file has one record a line, and its titles may open a quote and never close it.
    quote = sql_text('"' if domain.quoted and not is_atomic else "")
    # Spare columns let rows end in idle delimiters.
    spare = [f"c{len(header) + at}" for at in range(8)]
    columns = dict.fromkeys([*(f"c{at}" for at in range(len(header))), *spare], "VARCHAR")

    def read(positions: Sequence[int]) -> pa.Table:
        chosen = [_unquoted(f"c{at}") if is_atomic else f"c{at}" for at in positions]
        table = database.sql(f"""
            SELECT {", ".join(chosen)}, trim(concat({", ".join(spare)})) != '' AS overflows,
                c0 = '{_LAST_LINE}' AS is_last
            FROM read_csv({sql_file(text)}, auto_detect = false, header = false,
                skip = {above + 1}, columns = {columns}, delim = {sql_text(delimiter)},
                quote = {quote}, escape = {quote}, null_padding = true, parallel = false,
                max_line_size = {LONGEST_LINE})
        """).to_arrow_table()
        row = table["overflows"].index(True).as_py()
        if row >= 0:
            raise csv.Error(f"row {row + 1} has more fields than the header")
        if not any(table["is_last"][-1:].to_pylist()):
            raise csv.Error("a quote is open at the end of the file")
        return table[:-1].drop_columns(["overflows", "is_last"])

    return Table(header, read, point_is_decimal=is_atomic or delimiter == ",")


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


def _find_header(
    text: Path, delimiter: str | None, expected: Iterable[str]
) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most expected names, and the cells of that line."""
    names = set(map(plain_name, expected))
    with text.open(encoding="utf-8") as file:
        # The csv module refuses longer fields, and no header is so long.
        lines = [file.readline()[: csv.field_size_limit()] for _ in range(HEADER_WITHIN_LINES)]
    readings = [
        (above, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for above, line in enumerate(lines)
        for mark in delimiter or ",\t;|"
    ]

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
        above, _, cells = reading
        filled = sum(map(bool, cells))
        return len(names.intersection(map(plain_name, cells))), filled > 1, -above, filled

    return max(readings, key=fit)


def _json(database: duckdb.DuckDBPyConnection, text: Path) -> Table:
    records = f"read_json_objects({sql_file(text)}, format = 'auto')"
    keys = database.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} ORDER BY 1")
    header = [key for (key,) in keys.fetchall()]

    def value(key: str) -> str:
        pointer = sql_text("/" + key.replace("~", "~0").replace("/", "~1"))
        return f"""CASE json_type(json, {pointer})
            WHEN 'ARRAY' THEN array_to_string((json -> {pointer}) ->> '$[*]', ', ')
            ELSE json ->> {pointer} END"""

    def read(positions: Sequence[int]) -> pa.Table:
        chosen = ", ".join(value(header[at]) for at in positions)
        return database.sql(f"SELECT {chosen} FROM {records}").to_arrow_table()

    return Table(header, read)


def _parquet(database: duckdb.DuckDBPyConnection, path: Path) -> Table:
    schema = pq.read_schema(path)
    _check_rows(path, pq.read_metadata(path).num_rows)

    def value(at: int) -> str:
        kind, column = schema.types[at], f"c{at}"
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return f"array_to_string({column}, ', ')"
        if pa.types.is_floating(kind):
            return f"nullif({column}, 'NaN')::VARCHAR"
        return f"{column}::VARCHAR"

    def read(positions: Sequence[int]) -> pa.Table:
        return database.sql(f"""
            SELECT {", ".join(map(value, positions))}
            FROM read_parquet({sql_file(path)}, hive_partitioning = false)
                AS file({", ".join(f"c{at}" for at in range(len(schema)))})
        """).to_arrow_table()

    return Table(schema.names, read)


def _explain(error: Exception) -> str:
    message = str(error)
    line = re.search(r"(?:Line:|in line|record/value) ?(\d+)", message)
    # DuckDB's count can be one too high in JSON, and too low after a line break in quotes.
    place = f", near line {line[1]}" if line else ""
    if "JSON" in message.partition("\n")[0] or "maximum_object_size" in message:
        return f"{place}: this is not JSON, or over 16 MB. Write one JSON object on each line."
    if "Maximum line size" in message:
        return f"{place}: a row is over {LONGEST_LINE:,} bytes. Shorten it, or close its quote."
    if re.search("unterminated quote|quote is open", message):
        return (
            f"{place}: a field opens a quote that does not close at its end. Close it and double "
            "those inside, or set quoted to false for a file that never quotes its fields."
        )
    cause = "a row does not fit the header" if line else first_line(error).rstrip(".")
    return f"{place}: {cause}. Put quotes round a field that holds the delimiter."
