"""What all commands share: how they take settings, and how they report."""

import io
import logging
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dataset_prep.errors import InputError
from recbole_multitap.config.files import config_paths, parse_arguments
from recbole_multitap.config.settings import Settings
from recbole_multitap.runtime.notices import without_repeats

if TYPE_CHECKING:
    from dataset_prep.store.ownership import OutputFolder
    from recbole_multitap.studies.report import Report


class Command(click.Command):
    """Logs to standard error, and turns what the user can cure into one short message."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("multitap"), logging.StreamHandler()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Windows gives redirected output an encoding that lacks most characters.
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            with without_repeats(set(), logging.WARNING), self.running():
                return super().invoke(ctx)
        finally:
            log.removeHandler(handler)

    def running(self) -> AbstractContextManager[None]:
        """What the command's function runs within."""
        return short_errors()


@contextmanager
def short_errors() -> Iterator[None]:
    """Within it, what the user can cure becomes a `ClickException`."""
    try:
        yield
    except InputError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        if error.filename is None:
            raise
        raise click.ClickException(f"{error.filename}: {error.strerror}.") from None


def settings_command(function: Callable[..., None], cls: type[Command] = Command) -> click.Command:
    """Make a command of `function(config_files, overrides, ...)`, which takes any setting."""

    @click.command(
        cls=cls,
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


def _model_names(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    if text is None:
        return []
    # A comma inside brackets belongs to a list value.
    names = [name.strip() for name in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text) if name.strip()]
    if not names:
        raise click.UsageError("Name a model in --models.")
    return names


models_option = partial(
    click.option,
    "--models",
    metavar="A,B,...",
    callback=_model_names,
    help="The first is tested against the others. MODEL/key=value changes a setting for one row; "
    "a list goes in brackets.",
)
source_check_option = click.option(
    "--source_check",
    type=bool,
    default=True,
    show_default=True,
    help="Also run each cross-domain model without its source, and say whether the source helped. "
    "Several are also left out one by one.",
)
seeds_option = click.option(
    "--seeds", type=click.IntRange(1, 1000), default=5, show_default=True, help="Runs a model."
)


def study_folder(
    directions: Sequence[Settings],
    config_files: tuple[str, ...],
    study: str,
    report: str,
    *files: str,
) -> "OutputFolder":
    """The folder of a study, once it is known that the study's main files can be written there.

    Args:
        directions: Their settings give the `output_dir`, and inputs that must not be replaced.
        config_files: More such inputs.
        study: Ends the folder's default name.
        report: The name of its `Report`.
        *files: Others that it writes.
    """
    from dataset_prep.sources.inputs import input_paths
    from dataset_prep.store.ownership import OutputFolder
    from dataset_prep.store.recognise import is_earlier_report

    first, *others = directions
    name = first.direction + f"-and-{len(others)}-more" * bool(others)
    tables = (path for settings in directions for path in input_paths(settings))
    folder = OutputFolder(
        first.output_dir or Path("runs", f"{name}-{study}"),
        inputs=[*tables, *config_paths(config_files)],
        is_ours=is_earlier_report,
    )
    folder.check(["report.html", f"{report}.md", "report.tex", f"{report}.tex", *files])
    return folder


def publish(report: "Report", folder: "OutputFolder", failures: Collection[str] = ()) -> None:
    """Write `report` to `folder` and print it. With any `failures`, end in an error."""
    click.echo(report.markdown())
    folder.write(report.files())
    click.echo(f"Report: {folder.path / 'report.html'}, beside its tables and figures")
    if failures:
        raise InputError(f"{', '.join(failures)} failed. The others are reported.")
