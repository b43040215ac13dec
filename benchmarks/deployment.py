"""What a shop does with MultiTAPPlus, through each command and the Python API, at several sizes.

    python -m benchmarks.deployment [--sizes demo 1 10 million]

A number is a multiple of the paper's size. All data but the demo's is synthetic. It needs the `dev`
extra, and 15 GB of temporary disk.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.commands import (
    MULTITAP,
    Cost,
    cell,
    cost_of,
    print_costs,
    training_seconds,
    write_config,
)
from benchmarks.paper_size import MILLION

_REQUESTS = """
import statistics, timeit, pandas, recbole_multitap
run, basket = recbole_multitap.load_run("tuesday"), pandas.read_csv("basket.csv", dtype=str)
for request in ({"users": run.users.index[0]}, {"history": basket}):
    print(statistics.median(timeit.repeat(lambda: run.recommend(**request), number=1, repeat=51)))
"""


def measure(folder: Path, size: str) -> Iterator[tuple[str, Cost]]:
    def command(*arguments: str) -> Cost:
        return cost_of(folder, *MULTITAP, *arguments)

    write_config(folder, None if size == "demo" else size)
    model = ("--config_files=c.yaml", "--model=MultiTAPPlus")
    yield "`prepare`", command("prepare", *model)
    yield "`run`, with cached embeddings", command("run", *model, "--output_dir=sunday")
    seconds = json.loads((folder / "sunday/result.json").read_bytes())["seconds"]
    yield "↳ its training", Cost(training_seconds(seconds))
    yield "↳ its validation and test lists", Cost(seconds["evaluate"])
    yield "`recommend`, everyone", command("recommend", "sunday", "--output=lists.parquet")
    yield "`recommend`, one user", command("recommend", "sunday", "--user=1")
    if size == MILLION:
        return
    if size == "1":
        command("run", *model, "--pruning=false", "--output_dir=exact")
        yield "`recommend`, everyone, unpruned", command("recommend", "exact", "--output=2.parquet")
    # The first update also takes in the held-out parts, whose titles may need encoding.
    command("update", "sunday", "--output_dir=monday")
    shutil.rmtree(folder / "sunday")
    files, item = _write_new_events(folder)
    yield "`update`, 1% new events", command("update", "monday", *files, "--output_dir=tuesday")
    basket = ("recommend", "tuesday", "--history=basket.csv")
    yield "`recommend --history --reasons`", command(*basket, "--reasons")
    yield "`similar`", command("similar", "tuesday", f"--item={item}")
    cost_of(folder, "-c", _REQUESTS)
    plain, with_history = map(float, (folder / "output.txt").read_text("utf-8").split()[-2:])
    yield "A request to a loaded run", Cost(plain)
    yield "The same with a history", Cost(with_history)


def _write_new_events(folder: Path) -> tuple[list[str], str]:
    """Return the options that name them, and an item of the target."""
    record, random = json.loads((folder / "monday/run.json").read_bytes()), np.random.default_rng(0)
    users, options = pd.read_parquet(folder / "monday/users.parquet").user_id, []
    for role in ("source", "target"):
        known, items = (
            pd.read_parquet(folder / f"monday/{role}_{kind}.parquet")
            for kind in ("interactions", "items")
        )
        ids, name = {"user": users, "item": items.item_id}, record[role]["name"]
        new = {
            f"{kind}_id": found[random.choice(known[kind], len(known) // 100)].to_numpy()
            for kind, found in ids.items()
        }
        table = pd.DataFrame(new | {"timestamp": known.timestamp.max() + 3600})
        table.to_csv(folder / f"new_{role}.csv", index=False)
        options.append(f"--interactions={name}=new_{role}.csv")
    table[:5].assign(user_id="visitor", domain=name).to_csv(folder / "basket.csv", index=False)
    return options, table.item_id[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time MultiTAPPlus.")
    parser.add_argument("--sizes", nargs="+", default=["demo", "1", "10", MILLION])
    costs: dict[str, dict[str, Cost]] = {size: {} for size in parser.parse_args().sizes}
    for size, found in costs.items():
        with TemporaryDirectory() as folder:
            for name, cost in measure(Path(folder), size):
                found[name] = cost
                print(f"{size}: {name}: {cell(cost)}", file=sys.stderr)
    print_costs(costs)


if __name__ == "__main__":
    main()
