"""`multitap run`."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.cli.torchrun import under_torchrun
from recbole_multitap.runs.settings import load_settings


@settings_command
def run(config_files: tuple[str, ...], overrides: dict[str, Any]) -> None:
    """Prepare what is missing, train a model and test it.

    Repeat the command to resume a run that was stopped. Under torchrun, the processes share it.
    """
    settings = load_settings(config_files, overrides)

    from recbole_multitap.runs.pipeline import execute
    from recbole_multitap.runtime.process_group import GROUP, joined

    with joined(settings) if under_torchrun() else nullcontext(settings) as own:
        folder = execute(own)
        if not GROUP.is_rank_zero:
            return
    result = json.loads((folder / "result.json").read_bytes())
    data = " (synthetic data)" if result["synthetic"] else ""
    direction = f"{result['source']} to {result['target']}{data}"
    click.echo(
        f"{result['model']}, {direction}, {result['protocol']} protocol{settings.eval_args.label}"
    )
    evaluated = result["evaluated"].replace("_", "-")
    others = {name.replace("_", "-"): found for name, found in result["segments"].items()}
    tested = {
        name: found for name, found in others.items() if found["test_users"] and name != evaluated
    }
    rows = {part: result[part] for part in ("valid", "test")}
    kinds = (kind for kind in ("repeats", "new_items") if result.get(kind, {}).get("test_users"))
    rows |= {f"test, {kind.replace('_', ' ')}": result[kind]["test"] for kind in kinds}
    rows |= {f"test, {name}": found["test"] for name, found in tested.items()}
    for part, report in result.get("source_only", {}).items():
        rows |= {f"hidden users' {part}, {by}": report[by] for by in ("model", "popularity")}
    _echo_table(rows)
    for name, found in {evaluated: result, **tested}.items():
        click.echo(_describe(name, found))
    click.echo(f"Run folder: {folder}")


def _describe(name: str, segment: Mapping[str, Any]) -> str:
    counts, fallback = segment["counts"], segment["fallback"]
    share = counts["unreachable"] / counts["test"]
    line = f"{segment['test_users']:,} {name} test users; {share:.0%} of their test is unreachable"
    return line + f"; {fallback:,} got a fallback to popularity" * bool(fallback) + "."


def _echo_table(rows: Mapping[str, Mapping[str, float]]) -> None:
    margin = max(map(len, rows))
    widths = {name: max(len(name), 6) + 2 for name in rows["test"]}
    click.echo(" " * margin + "".join(name.rjust(width) for name, width in widths.items()))
    for label, metrics in rows.items():
        cells = (f"{metrics[name]:{width}.4f}" for name, width in widths.items())
        click.echo(label.ljust(margin) + "".join(cells))
