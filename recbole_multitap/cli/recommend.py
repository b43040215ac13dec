"""`multitap recommend`."""

import sys
from pathlib import Path

import click

from dataset_prep.errors import InputError
from recbole_multitap.cli.torchrun import SharedCommand

_ID_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(cls=SharedCommand)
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
    metavar="PARTS",
    help="The parts of a user's own interactions to leave out, or none. Default: train,valid,test, "
    "unless the run keeps repeats.",
)
@click.option(
    "--only",
    type=click.Choice(["new", "repeats"]),
    help="Only items that are new to the user, or only ones to buy again.",
)
@click.option("--allow", type=_ID_FILE, help="Only the items in this file.")
@click.option("--block", type=_ID_FILE, help="Never the items in this file.")
@click.option(
    "--unknown_users",
    type=click.Choice(["popular", "skip"]),
    default="popular",
    show_default=True,
    help="What a user gets whom no domain knows.",
)
@click.option(
    "--history",
    type=_ID_FILE,
    help="More of what people did, for this call: user_id, domain, item_id and any timestamp. "
    "Its users are served unless others are named.",
)
@click.option("--reasons", is_flag=True, help="Add the user's items that did most for each score.")
def recommend(
    folder: Path,
    topk: int,
    output: Path | None,
    user: tuple[str, ...],
    users: Path | None,
    exclude: str | None,
    only: str | None,
    allow: Path | None,
    block: Path | None,
    unknown_users: str,
    history: Path | None,
    reasons: bool,
) -> None:
    """Write each user's top items from the run in FOLDER.

    A file of ids has one on each line, or is any table with a user_id or item_id column. Under
    torchrun, the processes share the users.
    """
    from dataset_prep.store.files import file_digest, fingerprint
    from recbole_multitap.runs.finished import load_run
    from recbole_multitap.runtime.process_group import GROUP

    run = load_run(folder)
    listed = run.read_ids(users, "user_id")
    chosen = [*user, *([] if listed is None else listed)] if user or users else None
    lists = run.lists(
        chosen,
        topk,
        exclude=exclude,
        only=only,
        allow=allow,
        block=block,
        unknown_users=unknown_users,
        history=history,
        reasons=reasons,
    )
    lists.inputs += [users] if users else []
    if GROUP.size > 1:
        files = [run.contents.record["files"], *map(file_digest, lists.inputs)]
        request = fingerprint(files, topk, user, exclude, only, unknown_users, reasons)
        if len(set(GROUP.gather(request))) > 1:
            raise InputError(
                "The processes differ in their run, files or options. Give them all the same."
            )
    if not GROUP.is_rank_zero:
        # Iterating computes this process's batches, and sends them to rank 0.
        for _ in lists:
            pass
        return
    if output:
        lists.write(output)
    else:
        lists.write_csv(sys.stdout.buffer)
    counts = ", ".join(f"{count:,} {basis}" for basis, count in sorted(lists.served.items()))
    click.echo(f"Users, by what their lists rest on: {counts or 'none'}", err=True)
