"""`multitap tune`."""

import json
from typing import Any

import click
import yaml

from recbole_multitap.cli.common import overrides_command, publish, study_folder
from recbole_multitap.config import read_yaml_option
from recbole_multitap.studies.spaces import Space


@overrides_command
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    help="In the whole study, earlier calls and other workers included.",
)
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    help="Stop searching after this long, once a trial has finished.",
)
@click.option(
    "--space",
    metavar="YAML",
    help="A file or a block: each setting with a list, or with {low: X, high: Y, log: true}.",
)
@click.option(
    "--storage",
    metavar="URL",
    help="A database that workers share, such as postgresql://USER@HOST/DATABASE.",
)
def tune(
    config_files: tuple[str, ...],
    overrides: dict[str, Any],
    trials: int,
    minutes: float | None,
    space: str | None,
    storage: str | None,
) -> None:
    """Search a model's settings on validation, write the best as a preset, and test them once.

    Repeat the command to resume it, or to add a worker.
    """
    searched = Space(config_files, overrides, read_yaml_option(space, "--space") if space else None)
    folder = study_folder(searched.base, f"tune-{searched.base.model.replace(':', '.')}")

    from dataset_prep.llm.budget import spending
    from dataset_prep.store.files import locked, replacing
    from recbole_multitap.runs.pipeline import execute
    from recbole_multitap.studies.tuning import Search
    from recbole_multitap.studies.tuning_report import tuning_report

    with spending(searched.base.budget):
        search = Search(searched, folder, storage)
        best = search.run(trials, minutes)
        if best is None:
            click.echo("Other workers are still searching. The last one tests and reports.")
            return
        changes, preset = best.user_attrs["changes"], folder / "best.yaml"
        with locked(folder / ".lock"), replacing(preset) as partial:
            partial.write_text(yaml.safe_dump(searched.preset(changes)), encoding="utf-8")
        run = execute(searched.settings(changes | {"output_dir": None}), folder / "runs")
    result = json.loads((run / "result.json").read_bytes())
    publish(tuning_report(searched, search.study.trials, best, result), folder)
    click.echo(f"Best settings, to add to --config_files: {preset}\nTheir run folder: {run}")
