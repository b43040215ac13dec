"""What all commands share: how they take settings, and how they report."""

import logging
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dataset_prep.errors import InputError
from recbole_multitap.config import load_settings, parse_arguments
from recbole_multitap.config.settings import Settings

if TYPE_CHECKING:
    from recbole_multitap.studies.report import Report


class Command(click.Command):
    """Logs to standard error, and turns what the user can cure into one short message."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("multitap"), logging.StreamHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
        finally:
            log.removeHandler(handler)


def settings_command(function: Callable[..., None]) -> click.Command:
    """Make a command of `function(settings, ...)` that takes any setting as `--key=value`."""

    @overrides_command
    @wraps(function)
    def command(config_files: tuple[str, ...], overrides: dict[str, Any], **options: Any) -> None:
        function(load_settings(config_files, overrides), **options)

    return command


def overrides_command(function: Callable[..., None]) -> click.Command:
    """The same for `function(config_files, overrides, ...)`, which loads the settings itself."""

    @click.command(
        cls=Command,
        context_settings={"ignore_unknown_options": True},
        epilog="Any setting can follow as --key=value, as in --model=LightGCN or "
        "--split.cutoff=2020-01-01. docs/settings.md lists them.",
    )
    @click.option(
        "--config_files",
        multiple=True,
        metavar="FILES",
        help="YAML files or presets, such as demo, with commas between. Later ones win.",
    )
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--KEY=VALUE]...")
    @wraps(function)
    def command(config_files: tuple[str, ...], arguments: tuple[str, ...], **options: Any) -> None:
        function(config_files, parse_arguments(arguments), **options)

    return command


seeds_option = click.option(
    "--seeds", type=click.IntRange(1, 1000), default=5, show_default=True, help="Runs a model."
)


def study_folder(settings: Settings, study: str) -> Path:
    source, target = (domain.dataset for domain in settings.domains)
    return settings.output_dir or Path("runs", f"{source}-{target}-{study}")


def publish(report: "Report", folder: Path, failures: Collection[str] = ()) -> None:
    page = report.write(folder)
    click.echo(report.markdown())
    click.echo(f"Report: {page}, beside its tables and figures")
    if failures:
        raise click.ClickException(f"{', '.join(failures)} failed. The others are reported.")
