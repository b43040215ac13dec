"""RecBole's atomic files, written so that its own loader cannot misread them."""

import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dataset_prep.store.files import replacing

FIELD_TYPES = {
    "user_id": "token",
    "item_id": "token",
    "timestamp": "float",
    "rating": "float",
    "title": "token",
    "category": "token",
    "brand": "token",
    "price": "float",
}
IDS = ("user_id", "item_id")
# RecBole's reader fails on a field of 131,072 characters.
LONGEST_TEXT = 10_000
_LINES_A_BLOCK = 2**16
# RecBole turns each of these into its padding id: pandas' words for a missing value, and its own.
_RESERVED = (
    r"#N/A|#N/A N/A|#NA|-?1\.#IND|-?1\.#QNAN|-?NaN|-?nan|<NA>|N/A|NA|NULL|None|n/a|null|\[PAD\]"
)
_UNSAFE = r'[%"\x00-\x1f]'


def escape_ids(ids: pd.Series) -> pd.Series:
    """Percent-encode what RecBole would misread: `NA` becomes `%4EA`. Ordinary ids are kept."""
    risky = ids.str.contains(f"{_UNSAFE}|^(?:{_RESERVED})$")
    pattern = re.compile(f"{_UNSAFE}|^(?=(?:{_RESERVED})$).")
    escaped = ids[risky].map(lambda text: pattern.sub(lambda m: f"%{ord(m[0]):02X}", text))
    return ids.mask(risky, escaped)


def write_atomic(path: Path, table: pd.DataFrame) -> None:
    """Write to `path` the columns of `table` that RecBole has a type for."""
    fields = {
        f"{name}:{kind}": _as_field(table[name], name)
        for name, kind in FIELD_TYPES.items()
        if name in table and (name in IDS or table[name].notna().any())
    }
    # pandas' writer takes several times as long, and Arrow's quotes every text or refuses a quote.
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write("\t".join(fields) + "\n")
        for batch in pa.table(fields).to_batches(_LINES_A_BLOCK):
            lines = pc.binary_join_element_wise(*batch.columns, "\t", null_handling="replace")
            file.write("\n".join([*lines.to_pylist(), ""]))


def _as_field(values: pd.Series, name: str) -> pa.Array:
    if name in IDS:
        values = escape_ids(values)
    elif FIELD_TYPES[name] == "token":
        values = values.str.replace(r"[\x00-\x1f]+", " ", regex=True).str[:LONGEST_TEXT]
        quoted = '"' + values.str.replace('"', '""') + '"'
        values = values.mask(values.str.contains('"', na=False), quoted)
    return pa.array(values).cast(pa.string())


def read_inter(path: Path) -> pd.DataFrame:
    """An `.inter` file of ours, with the original ids."""
    types = {
        f"{name}:{kind}": pa.string() if kind == "token" else pa.float64()
        for name, kind in FIELD_TYPES.items()
    }
    # Arrow reads a float back exactly, as pandas 2 does not by default.
    with path.open("rb") as file:
        table = pyarrow.csv.read_csv(
            file,
            parse_options=pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
    rows = table.to_pandas(types_mapper={pa.string(): pd.StringDtype()}.get)
    rows = rows.rename(columns=lambda header: header.partition(":")[0])
    for name in IDS:
        escaped = rows[name].str.contains("%", regex=False)
        rows[name] = rows[name].mask(escaped, rows[name][escaped].map(unquote))
    return rows.reindex(columns=[*IDS, "timestamp", "rating"])
