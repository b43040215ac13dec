"""What each of MultiTAP's shortcuts costs in validation score, on your data.

    python -m benchmarks.bounds --config_files=FILE [--seeds=3]

The bounds are lowered to a tenth of the data, which is where they stand at ten times the paper's
size. So that an epoch has as many steps as it has there, `exact_rows` is tried on small batches.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from recbole_multitap.config import load_settings
from recbole_multitap.evaluation import Evaluation
from recbole_multitap.experiment import choose_device, prepare_pair
from recbole_multitap.host.models import scorer_of
from recbole_multitap.recipe import find_recipe
from recbole_multitap.training.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description="Validation scores with and without shortcuts.")
    parser.add_argument("--config_files", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    base = load_settings(arguments.config_files, {"model": "MultiTAP"})
    pair = prepare_pair(base)
    counts = pair.target.counts
    small = {"model": "LightGCN", "train_batch_size": base.train_batch_size // 10}
    variants = {
        "MultiTAP": {},
        "MultiTAP, no shortcut": {
            "bfloat16": False,
            "pretrain.train_batch_size": base.train_batch_size,
        },
        "MultiTAP, `exact_users` a tenth": {"exact_users": counts["users"] // 10},
        "LightGCN, small batches": small,
        "LightGCN, small batches, `exact_rows` a tenth": small
        | {"exact_rows": counts["train"] // 10},
    }
    print(f"| {pair.source.name} to {pair.target.name} | {base.valid_metric}, % | Seconds |")
    for name, changes in variants.items():
        runs = []
        for seed in range(base.seed, base.seed + arguments.seeds):
            settings = load_settings(
                arguments.config_files, {"model": "MultiTAP", "seed": seed} | changes
            )
            with TemporaryDirectory() as folder:
                trainer = Trainer(choose_device(settings), Path(folder), Path(folder))
                model = find_recipe(settings.model).train(pair, settings, trainer)
            score = Evaluation(pair.target, "valid", settings).criterion(scorer_of(model))
            runs.append({"score": 100 * score, "seconds": sum(trainer.seconds.values())})
        found = pd.DataFrame(runs)
        score = f"{found.score.mean():.2f} ± {found.score.std():.2f}"
        print(f"| {name} | {score} | {found.seconds.mean():.0f} |", flush=True)


if __name__ == "__main__":
    main()
