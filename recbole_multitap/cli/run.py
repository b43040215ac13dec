"""`multitap run`."""

from recbole_multitap.cli.common import settings_command
from recbole_multitap.settings import Settings


@settings_command
def run(settings: Settings) -> None:
    """Prepare what is missing, train a model and test it."""
