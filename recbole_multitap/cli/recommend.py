"""`multitap recommend`."""

import csv
import sys
from pathlib import Path

import click

from dataset_prep.errors import InputError
from dataset_prep.sources.headers import plain_name
from recbole_multitap.cli.common import Command

_ID_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--topk", type=click.IntRange(min=1), default=20, show_default=True, help="Items a user."
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv or .parquet file. Default: CSV on standard output.",
)
@click.option("--user", multiple=True, metavar="ID", help="Only this user. May be repeated.")
@click.option("--users", type=_ID_FILE, help="Only the users in this file.")
@click.option(
    "--exclude",
    default="train,valid,test",
    show_default=True,
    metavar="PARTS",
    help="The parts of a user's own rows to leave out, or none.",
)
@click.option("--allow", type=_ID_FILE, help="Only the items in this file.")
@click.option("--block", type=_ID_FILE, help="Never the items in this file.")
@click.option(
    "--unknown_users",
    type=click.Choice(["popular", "skip"]),
    default="popular",
    show_default=True,
    help="What a user gets whom neither domain knows.",
)
def recommend(
    folder: Path,
    topk: int,
    output: Path | None,
    user: tuple[str, ...],
    users: Path | None,
    exclude: str,
    allow: Path | None,
    block: Path | None,
    unknown_users: str,
) -> None:
    """Write each user's top items from the run in FOLDER.

    A file of ids has one on each line, or is a CSV file with a user_id or item_id column.
    """
    chosen = [*user, *(read_ids(users, "user_id") or [])] if user or users else None
    allowed, blocked = read_ids(allow, "item_id"), read_ids(block, "item_id")

    from recbole_multitap.runs.finished import load_run

    run = load_run(folder)
    if output and output.resolve() in run.files:
        raise InputError(f"{output} is part of the run. Choose another --output.")
    lists = run.lists(
        chosen, topk, exclude=exclude, allow=allowed, block=blocked, unknown_users=unknown_users
    )
    if output:
        lists.write(output)
    else:
        lists.write_csv(sys.stdout.buffer)
    counts = ", ".join(f"{count:,} {basis}" for basis, count in sorted(lists.served.items()))
    click.echo(f"Users, by what their lists rest on: {counts or 'none'}", err=True)


def read_ids(path: Path | None, column: str) -> list[str] | None:
    if path is None:
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as UTF-8, one id on each line."
        ) from None
    lines = [line for line in text.split("\n") if line.strip()]
    for start, line in enumerate(lines[:10]):
        for delimiter in ",;\t":
            header = list(map(plain_name, next(csv.reader([line], delimiter=delimiter))))
            if plain_name(column) in header:
                place = header.index(plain_name(column))
                rows = list(csv.reader(lines[start + 1 :], delimiter=delimiter))
                return [row[place].strip() for row in rows if row[place:] and row[place].strip()]
    rows = list(csv.reader(lines))
    if any(len(row) > 1 for row in rows):
        raise InputError(
            f"{path} has several columns, and none is headed {column}. "
            "Add that header, or put one id on each line."
        )
    return [row[0].strip() for row in rows]
