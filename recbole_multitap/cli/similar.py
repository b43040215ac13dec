"""`multitap similar`."""

import sys
from pathlib import Path

import click

from recbole_multitap.cli.common import Command


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--item", required=True, multiple=True, metavar="ID", help="May be repeated.")
@click.option(
    "--topk", type=click.IntRange(min=1), default=10, show_default=True, help="Items for each."
)
def similar(folder: Path, item: tuple[str, ...], topk: int) -> None:
    """Print as CSV the items that the run in FOLDER finds most like an item of its target."""
    import pyarrow as pa
    from pyarrow import csv

    from recbole_multitap.runs.finished import load_run
    from recbole_multitap.runs.spreadsheet import guard_ids, guard_text

    found = load_run(folder).similar_items(item, topk)
    guards = {"similar_to": guard_ids, "item_id": guard_ids, "title": guard_text}
    columns = {
        name: guards[name](pa.array(values, pa.string())) if name in guards else pa.array(values)
        for name, values in found.items()
    }
    sys.stdout.buffer.write(",".join(columns).encode() + b"\n")
    csv.write_csv(pa.table(columns), sys.stdout.buffer, csv.WriteOptions(include_header=False))
