"""`multitap update`."""

from pathlib import Path

import click

from recbole_multitap.cli.common import Command
from recbole_multitap.config.files import parse_arguments


def _by_domain(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[Path]]:
    tables: dict[str, list[Path]] = {}
    for entry in given:
        name, _, file = entry.partition("=")
        if not (name and file):
            raise click.BadParameter(f"write a domain's name and a file, as in games={entry}.")
        tables.setdefault(name, []).append(Path(file))
    return tables


@click.command(
    cls=Command,
    context_settings={"ignore_unknown_options": True},
    epilog="Settings for how the files are read can follow as --key=value, as in "
    "--target_domain.date_format=%d/%m/%Y. docs/updates.md lists them.",
)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--interactions",
    multiple=True,
    metavar="NAME=FILE",
    callback=_by_domain,
    help="New events of the domain NAME. May be repeated.",
)
@click.option(
    "--items",
    multiple=True,
    metavar="NAME=FILE",
    callback=_by_domain,
    help="New, changed or discontinued items of the domain NAME. May be repeated.",
)
@click.option(
    "--output_dir", required=True, type=click.Path(path_type=Path), help="The new run's folder."
)
@click.option(
    "--as_of",
    metavar="DATE",
    help="Offer the items that are available then. Default: the last event.",
)
@click.option("--overwrite", type=bool, default=False, help="Replace a run in --output_dir.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--KEY=VALUE]...")
def update(
    folder: Path,
    interactions: dict[str, list[Path]],
    items: dict[str, list[Path]],
    output_dir: Path,
    as_of: str | None,
    overwrite: bool,
    arguments: tuple[str, ...],
) -> None:
    """Add interactions and items to the run in FOLDER, without training. That run stays whole."""
    changes = parse_arguments(arguments)

    from recbole_multitap.runs.finished import load_run

    run = load_run(folder).update(
        interactions, items, output_dir, as_of=as_of, overwrite=overwrite, **changes
    )
    found = run.result["updated"]
    events = " and ".join(f"{n:,} in {name}" for name, n in found["new_interactions"].items())
    click.echo(f"{run.result['model']}, as of {found['as_of'] or 'its last event'}")
    click.echo(f"New interactions: {events}. New users: {found['new_users']:,}.")
    click.echo(f"Candidates: {found['new_candidates']:,} new, {found['discontinued']:,} gone.")
    click.echo(f"Run folder: {run.path}")
