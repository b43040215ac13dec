"""`multitap compare`."""

import re
from pathlib import Path
from typing import Any

import click

from recbole_multitap.cli.common import overrides_command
from recbole_multitap.studies.entries import plan_entries


@overrides_command
@click.option(
    "--models",
    required=True,
    metavar="A,B,...",
    help="The first is tested against the others. MODEL/key=value changes a setting for one row.",
)
@click.option(
    "--seeds", type=click.IntRange(1, 1000), default=5, show_default=True, help="Runs a model."
)
@click.option(
    "--source_check",
    type=bool,
    default=True,
    show_default=True,
    help="Also run each cross-domain model without its source, and say whether the source helped.",
)
def compare(
    config_files: tuple[str, ...],
    overrides: dict[str, Any],
    models: str,
    seeds: int,
    source_check: bool,
) -> None:
    """Run several models over several seeds, and write a table with paired tests and a chart.

    Repeat the command to resume it. Finished runs are kept.
    """
    # A comma inside brackets belongs to a list value.
    names = [name.strip() for name in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", models) if name.strip()]
    if not names:
        raise click.UsageError("Name a model in --models.")
    entries = plan_entries(names, seeds, config_files, overrides, source_check)
    settings = entries[0].runs[0]
    name = f"{settings.source_domain.dataset}-{settings.target_domain.dataset}-compare"
    folder = settings.output_dir or Path("runs", name)

    from dataset_prep.storage import locked
    from recbole_multitap.studies import comparison, report

    outcome = comparison.compare(entries, folder)
    with locked(folder / ".lock"):
        report.write_report(outcome, folder)
    click.echo(report.markdown(outcome))
    click.echo(f"Written to {folder / 'comparison'}.md, .tex, .csv, .png and .pdf")
    if outcome.failures:
        raise click.ClickException(
            f"{', '.join(outcome.failures)} failed. The others are reported."
        )
