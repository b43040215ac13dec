"""`multitap synth`."""

import re
from pathlib import Path

import click

from dataset_prep.sources.amazon.paper import PAPER_CATEGORIES
from recbole_multitap.cli.common import Command


@click.command(cls=Command, context_settings={"show_default": True})
@click.option("--raw_dir", type=click.Path(file_okay=False, path_type=Path), default="raw")
@click.option(
    "--categories",
    default=",".join(PAPER_CATEGORIES),
    show_default="the paper's five",
    help="Names with commas between.",
)
@click.option("--reviews", type=click.IntRange(1, 10**9), default=20_000, help="In each category.")
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--rating_only", is_flag=True, help="Write the rating CSV, not review JSONL.")
@click.option("--gzip", "compress", is_flag=True, help="Compress the files.")
def synth(
    raw_dir: Path, categories: str, reviews: int, seed: int, rating_only: bool, compress: bool
) -> None:
    """Write synthetic files in the format of Amazon Reviews 2023."""
    from dataset_prep.sources.amazon.synth import write_synthetic

    if not re.fullmatch(r"\w+(, ?\w+)*", categories):
        raise click.BadParameter(
            "write names such as Books,Toys_and_Games", None, None, "categories"
        )
    names = re.findall(r"\w+", categories)
    for path in write_synthetic(
        raw_dir.expanduser(), names, reviews, seed=seed, rating_only=rating_only, compress=compress
    ):
        click.echo(path)
