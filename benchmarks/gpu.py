"""Whole runs at the paper's size on a GPU, beside the same machine's CPUs.

    python -m benchmarks.gpu

The data is synthetic. Every stage trains for the same few epochs on both devices.
"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.commands import MULTITAP, cost_of, write_config

EPOCHS = 5


def seconds_of(folder: Path, model: str, use_gpu: bool, epochs: int = EPOCHS) -> dict[str, float]:
    """By stage, and for the whole command."""
    name = f"{model}-{use_gpu}-{epochs}"
    options = (f"--model={model}", f"--epochs={epochs}", f"--use_gpu={use_gpu}")
    cost = cost_of(
        folder, *MULTITAP, "run", "--config_files=c.yaml", *options, f"--output_dir={name}"
    )
    stages = json.loads((folder / name / "result.json").read_bytes())["seconds"]
    return stages | {"the whole command": cost.seconds}


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}")
    print("\n| Model | Stage | CPUs | GPU | Ratio |\n|---|---|--:|--:|--:|")
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_config(folder, 1)
        for model in ("MultiTAP", "MultiTAPPlus"):
            # So that neither device pays for preparing and encoding.
            seconds_of(folder, model, True, epochs=1)
            gpu, cpu = (seconds_of(folder, model, use_gpu) for use_gpu in (True, False))
            for stage, seconds in cpu.items():
                times = f"{seconds:.1f} s | {gpu[stage]:.1f} s | {seconds / gpu[stage]:.1f}"
                print(f"| {model} | {stage} | {times} |", flush=True)


if __name__ == "__main__":
    main()
