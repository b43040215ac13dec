"""`multitap backtest`."""

import re
from functools import partial
from typing import Any

import click

from recbole_multitap.cli.common import (
    models_option,
    publish,
    seeds_option,
    settings_command,
    source_check_option,
    study_folder,
)
from recbole_multitap.cli.torchrun import SharedCommand
from recbole_multitap.models.registry import resolve_model
from recbole_multitap.studies.entries import BESTSELLERS, plan_entries

_SECONDS = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def _duration(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9]\d{0,3})([hdw])", text.lower())):
        raise click.BadParameter(f"write hours, days or weeks, as in 12h, 7d or 2w, not '{text}'.")
    return int(found[1]) * _SECONDS[found[2]]


@partial(settings_command, cls=SharedCommand)
@models_option(required=True)
@click.option(
    "--periods",
    type=click.IntRange(1, 1000),
    help="Divide the time after the cutoff into this many equal periods. Default: 8.",
)
@click.option("--every", callback=_duration, metavar="7d", help="The length of a period instead.")
@click.option(
    "--retrain_every",
    type=click.IntRange(min=1),
    metavar="N",
    help="Train every model again after each N periods.",
)
@seeds_option
@source_check_option
def backtest(
    config_files: tuple[str, ...],
    overrides: dict[str, Any],
    models: list[str],
    periods: int | None,
    every: int | None,
    retrain_every: int | None,
    seeds: int,
    source_check: bool,
) -> None:
    """Replay the time after the cutoff as a deployment would, with updates and without.

    Bestsellers are always among the models. Repeat the command to resume it. Under torchrun, the
    processes share the users.
    """
    if not any("/" not in name and resolve_model(name) == BESTSELLERS for name in models):
        models = [*models, BESTSELLERS]
    entries = plan_entries(models, seeds, config_files, overrides, source_check)
    settings = entries[0].runs[0]
    files = ("backtest.csv", "segments.csv", "backtest.png", "backtest.pdf")
    folder = study_folder([settings], config_files, "backtest", "backtest", *files)

    from recbole_multitap.runtime.process_group import GROUP
    from recbole_multitap.studies.backtest import backtest as replay
    from recbole_multitap.studies.backtest_report import backtest_report
    from recbole_multitap.studies.timeline import read_timeline

    timeline = GROUP.on_rank_zero(lambda: read_timeline(settings, periods, every))
    outcome = replay(entries, timeline, folder.path, retrain_every)
    if GROUP.is_rank_zero:
        publish(backtest_report(outcome), folder, outcome.failures)
