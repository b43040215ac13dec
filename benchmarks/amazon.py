"""Memory and reading speed of preparing `elec_home` from synthetic review JSONL.

    python benchmarks/amazon.py --reviews 2000000 20000000

It needs 600 bytes of temporary disk a review, and Linux or macOS. Each stage has its own process,
so that its peak memory is its own.
"""

import argparse
import json
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from dataset_prep.sources.amazon.paper import ELEC, HOME
from dataset_prep.sources.amazon.scan import scan_reviews
from dataset_prep.sources.amazon.synth import write_synthetic
from dataset_prep.sources.engine import open_database
from dataset_prep.split.stage import ensure_split
from recbole_multitap.runs.settings import load_settings

# The loop's time a line does not depend on the size of the file.
LOOP_LINES = 1_000_000


def generate(folder: Path, reviews: int) -> None:
    write_synthetic(folder, [ELEC, HOME], reviews // 2)


def speed_over_loop(folder: Path, reviews: int) -> float:
    """Lines a second of the scan, which also writes its Parquet, over those of a loop that only
    parses each line and keeps nothing."""
    path = folder / f"{ELEC}.jsonl"
    with open_database(folder / "scratch") as database:
        start = time.perf_counter()
        scan_reviews(database, path, "2023", folder / "timed.parquet")
        scan_rate = reviews // 2 / (time.perf_counter() - start)
    with path.open(encoding="utf-8") as file:
        start = time.perf_counter()
        lines = sum("user_id" in json.loads(line) for line in islice(file, LOOP_LINES))
        return scan_rate / (lines / (time.perf_counter() - start))


def prepare(folder: Path, reviews: int) -> tuple[float, float]:
    """Seconds and peak gigabytes, from raw files to atomic ones."""
    overrides = {"raw_dir": folder, "data_path": folder / "prepared", "download": False}
    start = time.perf_counter()
    ensure_split(load_settings("elec_home", overrides))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure preparing synthetic Amazon files.")
    parser.add_argument("--reviews", type=int, nargs="+", default=[2_000_000, 20_000_000])
    sizes = parser.parse_args().reviews
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Reviews | JSONL, GB | Scan over `json.loads` | Prepare, s | Peak memory, GB |")
    print("|---|---|---|---|---|")
    stages: list[Callable] = [generate, speed_over_loop, prepare]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for reviews in sizes:
            with TemporaryDirectory() as name:
                folder = Path(name)
                _, ratio, (seconds, peak) = (
                    pool.submit(stage, folder, reviews).result() for stage in stages
                )
                size = sum(path.stat().st_size for path in folder.glob("*.jsonl")) / 1e9
            print(f"| {reviews:,} | {size:.1f} | {ratio:.1f}x | {seconds:.0f} | {peak:.2f} |")


if __name__ == "__main__":
    main()
