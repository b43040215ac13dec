"""Opening a user's table by the format that its name shows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

from dataset_prep.errors import InputError
from dataset_prep.sources import workbook
from dataset_prep.sources.delimited import LONGEST_LINE, MalformedError, open_delimited, open_quote
from dataset_prep.sources.engine import first_line, sql_file, sql_text
from dataset_prep.sources.headers import plain_name
from dataset_prep.sources.table import Layout, NamedFrame, Table
from dataset_prep.sources.unpacking import check_rows, decode, format_suffix, unpacked

ATOMIC_SUFFIXES = (".inter", ".item")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_COLUMNAR = {
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".feather", ".ftr", ".arrow", ".ipc"], "Feather"),
}
# These name their own columns.
SELF_DESCRIBING = (*JSON_SUFFIXES, *_COLUMNAR)


@contextmanager
def open_table(
    database: duckdb.DuckDBPyConnection,
    path: Path | NamedFrame,
    layout: Layout,
    expected: Iterable[str],
) -> Iterator[Table]:
    """Open one file, whose columns can be read inside the block.

    Args:
        database: It parses the rows.
        path: The file, or a DataFrame.
        layout: What the user has said of it.
        expected: Names of columns, by which the header is told from lines above it.
    """
    if isinstance(path, NamedFrame):
        # A column of objects may mix numbers and text, which Arrow refuses.
        frame = path.frame.reset_index(drop=set(path.frame.index.names) <= {None, *path.frame})
        frame = frame.astype(dict.fromkeys(frame.columns[frame.dtypes == "object"], "string"))
        columns = [pa.array(column) for _, column in frame.items()]
        yield _arrow(database, path, pa.table(columns, list(map(str, frame.columns))))
        return
    suffix, names = format_suffix(path), set(map(plain_name, expected))
    with TemporaryDirectory() as folder:
        copy = Path(folder) / f"table{suffix if suffix in workbook.SUFFIXES else ''}"
        if suffix in workbook.SUFFIXES:
            yield workbook.open_workbook(path, unpacked(path, copy), layout, names)
        elif kind := _COLUMNAR.get(suffix):
            content = unpacked(path, copy)
            try:
                yield (_parquet if kind == "Parquet" else _feather)(database, path, content)
            except (pa.ArrowException, OSError, duckdb.InvalidInputException) as error:
                raise InputError(
                    f"{path} is not whole {kind}: {first_line(error)} Export it again."
                ) from None
        else:
            encoding = decode(path, copy, layout)
            try:
                if suffix in JSON_SUFFIXES:
                    table = _json(database, copy)
                else:
                    table = open_delimited(database, copy, layout, names, suffix in ATOMIC_SUFFIXES)
                yield replace(table, assumed_encoding=encoding)
            except MalformedError as error:
                raise InputError(f"{path}{error}") from None
            except (duckdb.InvalidInputException, duckdb.ConversionException, csv.Error) as error:
                raise InputError(f"{path}{_explain(error, layout)}") from None


def _json(database: duckdb.DuckDBPyConnection, text: Path) -> Table:
    records = f"read_json_objects({sql_file(text)}, format = 'auto')"
    keys = database.sql(f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} ORDER BY 1")
    header = [key for (key,) in keys.fetchall()]

    def value(at: int) -> str:
        if not header:
            # An array of plain values is one column with no name.
            return "json ->> '$'"
        pointer = sql_text("/" + header[at].replace("~", "~0").replace("/", "~1"))
        return f"""CASE json_type(json, {pointer})
            WHEN 'ARRAY' THEN array_to_string((json -> {pointer}) ->> '$[*]', ', ')
            ELSE json ->> {pointer} END"""

    def read(positions: Sequence[int]) -> pa.Table:
        chosen = ", ".join(map(value, positions))
        return database.sql(f"SELECT {chosen} FROM {records}").to_arrow_table()

    return Table(header or [""], read)


def _parquet(database: duckdb.DuckDBPyConnection, path: Path, content: Path) -> Table:
    schema = pq.read_schema(content)
    check_rows(path, pq.read_metadata(content).num_rows)

    def read(positions: Sequence[int]) -> pa.Table:
        return database.sql(f"""
            SELECT {", ".join(_as_text(f"c{at}", schema.types[at]) for at in positions)}
            FROM read_parquet({sql_file(content)}, hive_partitioning = false)
                AS file({", ".join(f"c{at}" for at in range(len(schema)))})
        """).to_arrow_table()

    return Table(schema.names, read)


def _feather(database: duckdb.DuckDBPyConnection, path: Path, content: Path) -> Table:
    return _arrow(database, path, pyarrow.feather.read_table(content, memory_map=False))


def _arrow(database: duckdb.DuckDBPyConnection, path: Path | NamedFrame, table: pa.Table) -> Table:
    check_rows(str(path), len(table))
    relation = database.from_arrow(table.rename_columns([f"c{at}" for at in range(table.shape[1])]))

    def read(positions: Sequence[int]) -> pa.Table:
        chosen = (_as_text(f"c{at}", table.schema.types[at]) for at in positions)
        return relation.select(", ".join(chosen)).to_arrow_table()

    return Table(table.column_names, read)


def _as_text(column: str, kind: pa.DataType) -> str:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return f"array_to_string({column}, ', ')"
    if pa.types.is_floating(kind):
        return f"nullif({column}, 'NaN')::VARCHAR"
    return f"{column}::VARCHAR"


def _explain(error: Exception, layout: Layout) -> str:
    message = str(error)
    line = re.search(r"(?:Line:|in line|record/value) ?(\d+)", message)
    # DuckDB's count can be one too high in JSON, and too low after a line break in quotes.
    place = f", near line {line[1]}" if line else ""
    if "JSON" in message.partition("\n")[0] or "maximum_object_size" in message:
        return f"{place}: this is not JSON, or over 16 MB. Write one JSON object on each line."
    if "Maximum line size" in message:
        return f"{place}: a row is over {LONGEST_LINE:,} bytes. Shorten it, or close its quote."
    if "unterminated quote" in message:
        return open_quote(place, layout)
    cause = "a row does not fit the header" if line else first_line(error).rstrip(".")
    return f"{place}: {cause}. Put quotes round a field that holds the delimiter."
