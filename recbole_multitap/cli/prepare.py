"""`multitap prepare`."""

from typing import TYPE_CHECKING

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.own_models import traits
from recbole_multitap.settings import Settings

if TYPE_CHECKING:
    from dataset_prep.persona_stage import Forecast


@settings_command
def prepare(settings: Settings, dry_run: bool) -> None:
    """Split both domains, and write and encode the texts that the model reads, without training."""
    from dataset_prep.persona_stage import Forecast
    from dataset_prep.prepare import forecast_pair, prepared_pair
    from recbole_multitap.data import load_pair
    from recbole_multitap.titles import estimate_titles, with_titles

    model = traits(settings.model)
    if dry_run and model.personas:
        _show(forecast_pair(settings), settings.budget)
        return
    with prepared_pair(settings, personas=model.personas) as folders:
        pair = load_pair(*folders, personas=False) if model.titles else None
        titled = [getattr(pair, role) for role in model.titles]
        if dry_run:
            steps = [step for domain in titled for step in estimate_titles(domain, settings)]
            _show(Forecast(steps, None), settings.budget)
            return
        for domain in titled:
            with_titles(domain, settings)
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
