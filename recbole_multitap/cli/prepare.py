"""`multitap prepare`."""

import click

from recbole_multitap.cli.common import settings_command
from recbole_multitap.settings import Settings


@settings_command
def prepare(settings: Settings) -> None:
    """Split both domains, and write and encode their personas, without training."""
    from dataset_prep.prepare import prepared_pair

    with prepared_pair(settings, personas=settings.model == "MultiTAP") as folders:
        for folder in folders:
            click.echo(folder.path)
