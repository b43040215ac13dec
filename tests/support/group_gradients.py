"""A script for torchrun: each model's gradients for one batch, saved by every process."""

import sys
from pathlib import Path

import modules
import torch
from safetensors.torch import save_file

from recbole_multitap.runs.experiment import prepare_split
from recbole_multitap.runs.settings import load_settings
from recbole_multitap.runtime.process_group import GROUP, joined
from recbole_multitap.runtime.seeding import seeded
from recbole_multitap.training.epoch import train_epoch

CPU = torch.device("cpu")
# The batch sizes leave the processes unequal shares, or one of them none.
CASES = [
    {"model": "MultiTAP", "train_batch_size": 45},
    {"model": "MultiTAP", "train_batch_size": 1},
    {"model": "MultiTAP", "transfer": "direct_both"},
    {"model": "MultiTAP", "doppelganger": "same_user", "aggregation": "concat"},
    {"model": "MultiTAP", "exact_users": 20},
    {"model": "LightGCN", "train_batch_size": 45},
    {"model": "BPR", "train_batch_size": 45},
    {"model": "NGCF"},
]


def gradients(config, cases=CASES, device=CPU):
    data, found = prepare_split(load_settings(config, {"model": "MultiTAP"})).dataset, {}
    for number, case in enumerate(cases):
        settings = load_settings(config, case)
        model, trained, batches = modules.build(settings, data, torch.device(device))
        with seeded(0) as random:
            for name, values in model.named_buffers():
                if name.endswith("_ids"):
                    values.copy_(torch.randn(values.shape))
            batch = next(batches(random, model.device))
            train_epoch(model, torch.optim.SGD(trained.parameters(), 0), [batch])
        found |= {f"{number}/{name}": w.grad.cpu() for name, w in trained.named_parameters()}
    return found


if __name__ == "__main__":
    config = Path(sys.argv[1])
    with joined(load_settings(config)):
        save_file(gradients(config), config.with_name(f"{GROUP.rank}.safetensors"))
