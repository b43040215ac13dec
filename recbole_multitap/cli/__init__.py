"""The `multitap` command."""

import click

from recbole_multitap.cli.ablate import ablate
from recbole_multitap.cli.analyze import analyze
from recbole_multitap.cli.backtest import backtest
from recbole_multitap.cli.compare import compare
from recbole_multitap.cli.explain import explain
from recbole_multitap.cli.prepare import prepare
from recbole_multitap.cli.recommend import recommend
from recbole_multitap.cli.run import run
from recbole_multitap.cli.similar import similar
from recbole_multitap.cli.synth import synth
from recbole_multitap.cli.tune import tune
from recbole_multitap.cli.update import update


@click.group(
    commands=[
        *(run, prepare, update, recommend, similar, explain),
        *(compare, backtest, analyze, ablate, tune, synth),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="recbole-multitap")
def main() -> None:
    """Recommend in one domain from what people did in another."""
