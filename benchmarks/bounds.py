"""What each shortcut costs in validation score, on your data.

    python -m benchmarks.bounds --config_files=FILE [--seeds=3] [--models MultiTAP LightGCN]

The bounds are lowered to a tenth of the data, which is where they stand at ten times the paper's
size. So that an epoch has as many steps as it has there, `exact_rows` is tried on small batches.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from recbole_multitap.runs.settings import load_settings
from recbole_multitap.data import Pair
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.runs.experiment import choose_device, prepare_split
from recbole_multitap.host.models import scorer_of
from recbole_multitap.models.recbole.adapter import find_recipe
from recbole_multitap.config.settings import Settings
from recbole_multitap.training.trainer import Trainer


def variants(model: str, base: Settings, counts: dict[str, int]) -> dict[str, dict[str, Any]]:
    size = base.train_batch_size
    if model == "LightGCN":
        small = {"train_batch_size": size // 10}
        return {"exact": small, "exact_rows": small | {"exact_rows": counts["train"] // 10}}
    fourfold = {"train_batch_size": 4 * size, "learning_rate": 4 * base.learning_rate}
    return {
        "exact": {"bfloat16": False},
        "defaults": {},
        "fourfold pretraining batches": {"pretrain": fourfold},
        "exact_users": {"exact_users": counts["users"] // 10},
    }


def measure(pair: Pair, settings: Settings) -> dict[str, float]:
    """The score is over every user, whatever sample chose the epochs."""
    with TemporaryDirectory() as folder:
        trainer = Trainer(choose_device(settings), Path(folder), Path(folder))
        model = find_recipe(settings.model).train(pair, settings, trainer)
    score = Evaluation(pair.target, "valid", settings).criterion(scorer_of(model))
    return {"valid, %": 100 * score, "seconds": sum(trainer.seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description="Validation scores with and without shortcuts.")
    parser.add_argument("--config_files", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=["MultiTAP", "LightGCN"])
    arguments = parser.parse_args()
    base = load_settings(arguments.config_files, {"model": "MultiTAP"})
    pair, runs = prepare_split(base), []
    for model, offset in product(arguments.models, range(arguments.seeds)):
        for name, changes in variants(model, base, pair.target.counts).items():
            own = {"model": model, "seed": base.seed + offset}
            settings = load_settings(arguments.config_files, own | changes)
            runs.append({"model": model, "variant": name} | measure(pair, settings))
            print(runs[-1], file=sys.stderr)
    table = pd.DataFrame(runs).groupby(["model", "variant"], sort=False).agg(["mean", "std"])
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
