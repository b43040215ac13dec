"""Commands whose users the processes of a `torchrun` job share."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import click

from dataset_prep.errors import InputError
from recbole_multitap.cli.common import Command, short_errors


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


class SharedCommand(Command):
    """Under `torchrun`, an input error in any process ends them all, and rank 0 reports it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not under_torchrun():
                raise
            with _in_group():
                raise InputError(error.format_message()) from None

    def running(self) -> AbstractContextManager[None]:
        return _in_group() if under_torchrun() else super().running()


@contextmanager
def _in_group() -> Iterator[None]:
    from recbole_multitap.runtime.process_group import GROUP, connected

    with connected():
        try:
            with short_errors(), GROUP.failing_together():
                yield
        except click.ClickException as error:
            # The others wait for it, since torchrun kills every process once one has failed.
            GROUP.on_rank_zero(error.show)
            raise click.exceptions.Exit(error.exit_code) from None
