"""`multitap compare`."""

import re
from typing import Any

import click

from recbole_multitap.cli.common import publish, seeds_option, settings_command, study_folder
from recbole_multitap.studies.entries import plan_entries


@settings_command
@click.option(
    "--models",
    required=True,
    metavar="A,B,...",
    help="The first is tested against the others. MODEL/key=value changes a setting for one row; "
    "a list goes in brackets.",
)
@seeds_option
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
    files = ("comparison.csv", "comparison.png", "comparison.pdf")
    folder = study_folder(settings, config_files, "compare", "comparison", *files)

    from recbole_multitap.studies import comparison
    from recbole_multitap.studies.comparison_report import comparison_report

    outcome = comparison.compare(entries, folder.path)
    publish(comparison_report(outcome), folder, outcome.failures)
