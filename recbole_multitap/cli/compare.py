"""`multitap compare`."""

from typing import Any

from recbole_multitap.cli.common import (
    models_option,
    publish,
    seeds_option,
    settings_command,
    source_check_option,
    study_folder,
)
from recbole_multitap.studies.entries import plan_entries


@settings_command
@models_option
@seeds_option
@source_check_option
def compare(
    config_files: tuple[str, ...],
    overrides: dict[str, Any],
    models: list[str],
    seeds: int,
    source_check: bool,
) -> None:
    """Run several models over several seeds, and write a table with paired tests and a chart.

    Repeat the command to resume it. Finished runs are kept.
    """
    entries = plan_entries(models, seeds, config_files, overrides, source_check)
    settings = entries[0].runs[0]
    files = ("comparison.csv", "comparison.png", "comparison.pdf")
    folder = study_folder(settings, config_files, "compare", "comparison", *files)

    from recbole_multitap.studies import comparison
    from recbole_multitap.studies.comparison_report import comparison_report

    outcome = comparison.compare(entries, folder.path)
    publish(comparison_report(outcome), folder, outcome.failures)
