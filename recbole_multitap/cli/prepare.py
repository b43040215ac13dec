"""`multitap prepare`."""

from typing import TYPE_CHECKING

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.settings import Settings

if TYPE_CHECKING:
    from dataset_prep.persona_stage import Forecast


@settings_command
def prepare(settings: Settings, dry_run: bool) -> None:
    """Split both domains, and write and encode their personas, without training."""
    from dataset_prep.persona_stage import Forecast
    from dataset_prep.prepare import forecast_pair, prepared_pair

    personas = settings.model == "MultiTAP"
    if dry_run:
        _show(forecast_pair(settings) if personas else Forecast([], None), settings.budget)
        return
    with prepared_pair(settings, personas=personas) as folders:
        for folder in folders:
            click.echo(folder.path)


prepare.params.append(
    click.Option(
        ["--dry_run"],
        type=bool,
        is_flag=False,
        flag_value=True,
        default=False,
        help="Call no server: show the calls, tokens and dollars it would take, and one prompt.",
    )
)


def _show(forecast: "Forecast", budget: float) -> None:
    if forecast.sample:
        click.echo(f"A sample prompt\n\n[system]\n{forecast.sample.instructions}\n")
        click.echo(f"[user]\n{forecast.sample.data}\n")
    for step in forecast.estimates:
        click.echo(f"{step.label} ({step.service.settings.model}): {step.usage}")
    verdict = "Within" if forecast.total.dollars <= budget else "Over"
    click.echo(f"Estimated in all: {forecast.total}. {verdict} the budget of ${budget:g}.")
