"""Every feature's time and peak memory, beside stock RecBole where it has the same job.

    python -m benchmarks.speed [--parts stock demo 1 10]

A number is a multiple of the paper's size, on synthetic data. All four parts take about
an hour on two cores, and 30 GB of temporary disk. It needs the `dev` extra and recbole-cdr.
"""

import argparse
import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.against_stock import compare_with_stock
from benchmarks.commands import Cost, cell, measure, print_costs


def main() -> None:
    parser = argparse.ArgumentParser(description="Time every feature.")
    parser.add_argument("--parts", nargs="+", default=["stock", "demo", "1", "10"])
    parts = parser.parse_args().parts
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")
    stock_epoch = compare_with_stock() if "stock" in parts else None
    costs: dict[str, dict[str, Cost]] = {part: {} for part in parts if part != "stock"}
    for size, found in costs.items():
        with TemporaryDirectory() as folder:
            for name, cost in measure(Path(folder), None if size == "demo" else float(size)):
                found[name] = cost
                print(f"{size}: {name}: {cell(cost)}", file=sys.stderr)
    print_costs(costs)
    if stock_epoch and "1" in costs:
        epochs = costs["1"]["  its four stages"].seconds / stock_epoch
        print(f"\nMulti-TAP's four stages take as long as {epochs:.1f} stock LightGCN epochs.")


if __name__ == "__main__":
    main()
