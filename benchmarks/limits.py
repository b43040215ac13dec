"""Inputs at and past the stated limits, each under a cap of 20 GB and half a CPU hour, on Linux.

    python -m benchmarks.limits

The data is synthetic. It needs 5 GB of temporary disk.
"""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import yaml

from benchmarks.commands import MULTITAP, cost_of
from dataset_prep.sources.unpacking import MOST_BYTES, MOST_ROWS
from dataset_prep.split.protocol import MOST_KEPT_ROWS

CAP_BYTES, CAP_SECONDS = 20 * 10**9, 1800
USERS = 250_000
_EVERYONE = ("--split.other_users=true",)


def write_rows(path: Path, rows: int, items: int = 50_000) -> str:
    """With ids as long as Amazon's."""
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.sql(f"""
        SELECT 'U' || lpad((hash(n) % {USERS})::TEXT, 27, '0') AS user_id,
            'B' || lpad((hash(n, 1) % {items})::TEXT, 9, '0') AS item_id,
            1500000000 + hash(n, 2) % 100000000 AS timestamp, 1 + n % 5 AS rating
        FROM range({rows}) AS numbers(n)
    """).write_csv(str(path))
    return str(path)


def _write_kept(path: Path, rows: int) -> str:
    """No pair repeats, so a split with every user keeps them all."""
    duckdb.sql(f"""
        SELECT 'U' || lpad((n % {4 * USERS})::TEXT, 27, '0') AS user_id,
            'B' || lpad(((n * 7 + n // {4 * USERS}) % 200000)::TEXT, 9, '0') AS item_id,
            1500000000 + hash(n, 2) % 78000000 AS timestamp
        FROM range({rows}) AS numbers(n)
    """).write_csv(str(path))
    return str(path)


def attempt(folder: Path, case: str, table: str, *arguments: str, refused: bool = True) -> None:
    config = {
        "source_domain": {"dataset": "source", "interactions": "small.csv"},
        "target_domain": {"dataset": "target", "interactions": table},
        "split": {"cutoff": "2020-01-01", "other_users": False},
        "model": "Pop",
    }
    (folder / "c.yaml").write_text(yaml.safe_dump(config))
    cost = cost_of(folder, *MULTITAP, "run", "--config_files=c.yaml", *arguments, status=refused)
    last_line = (folder / "output.txt").read_text(encoding="utf-8").splitlines()[-1]
    assert not refused or "the limit" in last_line or "at most" in last_line, last_line
    outcome = "refused" if refused else "ran"
    print(f"| {case} | {outcome} | {cost.seconds:.0f} | {cost.gigabytes:.1f} |", flush=True)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))
    print("| Input | Outcome | Seconds | GB |\n|---|---|--:|--:|")
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "small.csv", 300_000)
        with (folder / "huge.csv").open("wb") as file:
            file.truncate(MOST_BYTES + 1)
        attempt(folder, "A table of over 4 GB", "huge.csv")
        attempt(folder, "EASE past 30,000", "small.csv", "--model=EASE")
        table = _write_kept(folder / "rows.csv", MOST_KEPT_ROWS)
        attempt(folder, "20 million kept interactions", table, *_EVERYONE, refused=False)
        _write_kept(folder / "rows.csv", MOST_KEPT_ROWS + 1)
        attempt(folder, "One more", table, *_EVERYONE)
        write_rows(folder / "rows.csv", MOST_ROWS)
        attempt(
            folder, "30 million rows, sampled", table, "--split.sample_users=30000", refused=False
        )
        with Path(table).open("a") as file:
            file.write("U,B,1500000000,1\n")
        attempt(folder, "One row more", table)


if __name__ == "__main__":
    main()
