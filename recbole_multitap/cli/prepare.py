"""`multitap prepare`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.config.settings import Settings
from recbole_multitap.models.registry import model_config
from recbole_multitap.runs.settings import load_settings

if TYPE_CHECKING:
    from dataset_prep.persona_stage import Forecast


@settings_command
@click.option(
    "--dry_run",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    help="Call no server: show the calls, tokens and dollars it would take, and one prompt.",
)
def prepare(config_files: tuple[str, ...], overrides: dict[str, Any], dry_run: bool) -> None:
    """Split the domains, and write and encode the texts that the model reads, without training.

    With no model named, those are MultiTAP's personas.
    """
    settings = load_settings(config_files, overrides, default_model="MultiTAP")

    from dataset_prep.llm.budget import spending
    from dataset_prep.persona_stage import Forecast

    with spending(settings.budget):
        held_out = _prepare(settings, dry_run, train_on_all=False)
        steps = held_out.estimates
        if settings.refit:
            again = _prepare(settings, dry_run, train_on_all=True).estimates
            steps = steps + [replace(step, label=f"{step.label}, to refit") for step in again]
    if dry_run:
        _show(Forecast(steps, held_out.sample), settings.budget)


def _prepare(settings: Settings, dry_run: bool, train_on_all: bool) -> "Forecast":
    """Do the work, or for a `dry_run` tell what it would take."""
    from dataset_prep.persona_stage import Forecast
    from dataset_prep.prepare import forecast_domains, prepared_domains
    from recbole_multitap.data.loading import load_split
    from recbole_multitap.data.titles import estimate_titles, with_titles

    config = model_config(settings)
    forecast = Forecast([], None)
    if dry_run and config.reads_personas:
        forecast = forecast_domains(settings, train_on_all=train_on_all)
    personas = config.reads_personas and not dry_run
    with prepared_domains(
        settings, personas=personas, train_on_all=train_on_all, dry_run=dry_run
    ) as folders:
        if config.reads_titles:
            data = load_split(*folders).without_sources(settings.without_sources).dataset
            if dry_run:
                titles = estimate_titles(data, config.reads_titles, settings)
                return replace(forecast, estimates=forecast.estimates + titles)
            with_titles(data, config.reads_titles, settings)
        for folder in () if dry_run else folders:
            click.echo(folder.path)
    return forecast


def _show(forecast: "Forecast", budget: float) -> None:
    if forecast.sample:
        click.echo(f"A sample prompt\n\n[system]\n{forecast.sample.instructions}\n")
        click.echo(f"[user]\n{forecast.sample.data}\n")
    for step in forecast.estimates:
        click.echo(f"{step.label} ({step.service.settings.model}): {step.usage}")
    verdict = "Within" if forecast.total.dollars <= budget else "Over"
    click.echo(f"Estimated in all: {forecast.total}. {verdict} the budget of ${budget:g}.")
