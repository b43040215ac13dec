"""`multitap run`."""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.config.settings import Settings


@settings_command
def run(settings: Settings) -> None:
    """Prepare what is missing, train a model and test it.

    Repeat the command to resume a run that was stopped. Under torchrun, the processes share it.
    """
    from recbole_multitap.runs.pipeline import execute
    from recbole_multitap.runtime.process_group import GROUP, joined

    with joined(settings) if "TORCHELASTIC_RUN_ID" in os.environ else nullcontext(settings) as own:
        folder = execute(own)
        if not GROUP.is_rank_zero:
            return
    result = json.loads((folder / "result.json").read_bytes())
    data = " (synthetic data)" if result["synthetic"] else ""
    click.echo(f"{result['model']}, {result['source']} to {result['target']}{data}")
    rows = {part: result[part] for part in ("valid", "test")}
    for part, report in result.get("source_only", {}).items():
        rows |= {f"source-only {part}, {by}": report[by] for by in ("model", "popularity")}
    _echo_table(rows)
    click.echo(f"Run folder: {folder}")


def _echo_table(rows: Mapping[str, Mapping[str, float]]) -> None:
    margin = max(map(len, rows))
    widths = {name: max(len(name), 6) + 2 for name in rows["test"]}
    click.echo(" " * margin + "".join(name.rjust(width) for name, width in widths.items()))
    for label, metrics in rows.items():
        cells = (f"{metrics[name]:{width}.4f}" for name, width in widths.items())
        click.echo(label.ljust(margin) + "".join(cells))
