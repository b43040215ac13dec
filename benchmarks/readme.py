"""Writes the README's example lists and the backtest's chart, from the demo's MovieLens-100K.

python -m benchmarks.readme
"""

import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import recbole_multitap
from recbole_multitap.studies.markup import markdown_table

ROOT = Path(__file__).parents[1]
DATA = ("--config_files=demo", "--split.method=cutoff", "--split.cutoff=1998-03-01")
BACKTEST = ("--models=MultiTAPPlus,EASE", "--periods=4", "--seeds=1", "--source_check=false")
# By their ids, so that nobody picks the lists that look best.
USERS, ITEMS_A_USER = ("1", "2", "3"), 3
MARKED = re.compile(r"(<!-- example: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def multitap(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "recbole_multitap", *arguments], check=True)


def example_lists(folder: Path) -> str:
    """A Markdown table of some users' top items, with their reasons."""
    lists = recbole_multitap.load_run(folder).recommend(USERS, ITEMS_A_USER, reasons=True)
    cells = lists[["user_id", "title", "reason_title", "reasons"]].fillna("")
    rows = [["User", "Recommended", "Because they rated", "All reasons"], *cells.values.tolist()]
    # The studies' tables hold figures, which stand to the right.
    return markdown_table(rows).replace("--:|", "---|")


def findings(report: Path) -> str:
    """A backtest's findings over all users, as a Markdown list."""
    all_users = report.read_text("utf-8").split("\n## ")[1]
    return "\n".join(f"- {line}" for line in all_users.splitlines() if "interval" in line)


@click.command(help=__doc__)
@click.option("--work", type=click.Path(path_type=Path), help="Keep the runs in this new folder.")
def main(work: Path | None) -> None:
    with nullcontext(work) if work else TemporaryDirectory() as name:
        folder = Path(name)
        data = (*DATA, f"--data_path={folder / 'prepared'}")
        multitap("run", *data, "--refit=true", f"--output_dir={folder / 'run'}")
        multitap("backtest", *data, *BACKTEST, f"--output_dir={folder / 'backtest'}")
        examples = {
            "lists": example_lists(folder / "run"),
            "backtest": findings(folder / "backtest/backtest.md"),
        }
        (ROOT / "docs/backtest.png").write_bytes((folder / "backtest/backtest.png").read_bytes())
    readme = ROOT / "README.md"
    text = readme.read_text("utf-8")
    text = MARKED.sub(lambda found: f"{found[1]}\n{examples[found[2]]}\n\n{found[3]}", text)
    readme.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
