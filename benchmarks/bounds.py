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

from recbole_multitap.config.settings import Settings
from recbole_multitap.data.dataset import Domain
from recbole_multitap.data.split import OVERLAPPING, Split
from recbole_multitap.evaluation.full_ranking import Evaluation
from recbole_multitap.evaluation.serving import Serving
from recbole_multitap.models.registry import create_model
from recbole_multitap.runs.experiment import choose_device, prepare_split
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.training.trainer import Trainer


def variants(model: str, base: Settings, target: Domain) -> dict[str, dict[str, Any]]:
    size = base.options["train_batch_size"]
    if model == "LightGCN":
        small = {"train_batch_size": size // 10}
        return {
            "exact": small,
            "exact_rows": small | {"exact_rows": len(target.interactions) // 10},
        }
    fourfold = {"train_batch_size": 4 * size, "learning_rate": 4 * base.options["learning_rate"]}
    return {
        "exact": {"bfloat16": False},
        "defaults": {},
        "fourfold pretraining batches": {"pretrain": fourfold},
        "exact_users": {"exact_users": int(target.active.sum()) // 10},
    }


def measure(split: Split, settings: Settings) -> dict[str, float]:
    """The score is over every user, whatever sample chose the epochs."""
    with TemporaryDirectory() as folder:
        trainer = Trainer(split, settings, choose_device(settings), Path(folder), Path(folder))
        model = create_model(settings).fit(split.dataset, trainer)
    evaluation = Evaluation(split.target, "valid", settings, split.segments()[OVERLAPPING])
    score = evaluation.criterion(Serving.of(model, split))
    return {"valid, %": 100 * score, "seconds": sum(trainer.seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description="Validation scores with and without shortcuts.")
    parser.add_argument("--config_files", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=["MultiTAP", "LightGCN"])
    arguments = parser.parse_args()
    base = load_settings(arguments.config_files, {"model": "MultiTAP"})
    split, runs = prepare_split(base), []
    for model, offset in product(arguments.models, range(arguments.seeds)):
        for name, changes in variants(model, base, split.dataset.target).items():
            own = {"model": model, "seed": base.seed + offset}
            settings = load_settings(arguments.config_files, own | changes)
            runs.append({"model": model, "variant": name} | measure(split, settings))
            print(runs[-1], file=sys.stderr)
    table = pd.DataFrame(runs).groupby(["model", "variant"], sort=False).agg(["mean", "std"])
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
