"""Each feature as a user calls it, in a process of its own, with its seconds and peak memory."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.paper_size import AS_IN_THE_PAPER, PERSONA_WIDTH, WORDS, write_pair

MULTITAP = ("-m", "recbole_multitap")
_UNTIL_FIRST_STEP = """
import os, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
from recbole_multitap.cli import main
register_optimizer_step_post_hook(lambda *_: os._exit(0))
main(sys.argv[1:])
"""
_PYTHON_API = "import recbole_multitap as m; m.load_run('one').recommend(['1'])"
_CDR_ENTRY_POINT = """
from recbole_cdr.quick_start import run_recbole_cdr
import recbole_multitap
recbole_multitap.register()
changes = {"epochs": 1, "output_dir": "cdr"}
run_recbole_cdr(model="MultiTAP", config_file_list=["c.yaml"], config_dict=changes)
"""


@dataclass(frozen=True)
class Cost:
    """`gigabytes` leave out mapped files, whose pages the system takes back when it needs them."""

    seconds: float
    gigabytes: float | None = None


def cell(cost: Cost | None) -> str:
    if cost is None:
        return ""
    seconds = f"{cost.seconds:.1f} s" if cost.seconds >= 0.25 else f"{1000 * cost.seconds:.0f} ms"
    return seconds + (f", {cost.gigabytes:.1f} GB" if cost.gigabytes else "")


def print_costs(costs: dict[str, dict[str, Cost]]) -> None:
    """A table of `costs` by size and then by name, with the growth from size 1 to size 10."""
    print(f"\n| | {' | '.join(costs)} | 10 over 1 |\n|---|{'--:|' * (len(costs) + 1)}")
    for name in max(costs.values(), key=len, default={}):
        one, ten = (costs.get(size, {}).get(name) for size in ("1", "10"))
        growth = f"{ten.seconds / one.seconds:.1f}" if one and ten else ""
        cells = (cell(found.get(name)) for found in costs.values())
        print(f"| {name} | {' | '.join(cells)} | {growth} |")


def cost_of(folder: Path, *arguments: str, status: int = 0) -> Cost:
    log, start, peak = folder / "output.txt", time.perf_counter(), 0
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=file, stderr=file
        )
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            held = [each.memory_info() for each in (watched, *watched.children())]
            peak = max(peak, sum(info.rss - getattr(info, "shared", 0) for info in held))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    if process.returncode != status:
        raise RuntimeError(f"{arguments} failed:\n{log.read_text(encoding='utf-8')}")
    return Cost(time.perf_counter() - start, peak / 1e9)


def write_encoder(path: Path, words: list[str], width: int) -> str:
    """A stand-in that averages random word vectors. A real encoder's time is its own, and at
    these sizes would hide all else."""
    import torch
    from sentence_transformers import SentenceTransformer, models
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from tokenizers.pre_tokenizers import Whitespace

    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(["?", *words])}, "?"))
    tokenizer.pre_tokenizer = Whitespace()
    weights = torch.randn(len(words) + 1, width, generator=torch.Generator().manual_seed(0))
    module = models.StaticEmbedding(tokenizer, embedding_weights=weights)
    SentenceTransformer(modules=[module], device="cpu").save(str(path), create_model_card=False)
    return str(path)


def write_config(folder: Path, scale: float | str | None) -> None:
    """For the demo, or for synthetic data at `scale` times the paper's size."""
    config: dict[str, object] = {"extends": "demo"}
    if scale:
        levels = ["premium", "moderate", "cheap", "excellent", "decent", "poor", "crowd", "niche"]
        personas = [*levels, "devoted", "newcomer", "widely", "narrow", *map(str, range(100))]
        titles = [f"w{word}" for word in range(WORDS)]
        config = write_pair(folder, scale) | {
            "encoder": {"model": write_encoder(folder / "wide", personas, PERSONA_WIDTH)},
            "models": {
                "MultiTAP": AS_IN_THE_PAPER,
                "MultiTAPPlus": {"encoder.model": write_encoder(folder / "narrow", titles, 384)},
            },
        }
    (folder / "c.yaml").write_text(yaml.safe_dump(config | {"model": "MultiTAP", "use_gpu": False}))


def measure(folder: Path, scale: float | None) -> Iterator[tuple[str, Cost]]:
    """Past the paper's size, only what grows no faster than one epoch or one ranking is run."""

    def command(name: str, *arguments: str, status: int = 0) -> Cost:
        return cost_of(folder, *MULTITAP, name, "--config_files=c.yaml", *arguments, status=status)

    def stages(run: str) -> dict[str, float]:
        return json.loads((folder / run / "result.json").read_bytes())["seconds"]

    write_config(folder, scale)
    yield "`--help`", cost_of(folder, *MULTITAP, "--help")
    yield "A mistyped setting", command("run", "--sed=1", status=1)
    yield "`prepare`, cold", command("prepare")
    yield "`prepare`, warm", command("prepare")
    yield "`run --epochs=1`", command("run", "--epochs=1", "--output_dir=one")
    for stage in ("lightgcn_source", "lightgcn_target", "source", "target"):
        yield f"  its epoch of `{stage}`", Cost(stages("one")[stage])
    yield "  its validation and test rankings", Cost(stages("one")["evaluate"])
    yield "`run`, already finished", command("run", "--epochs=1", "--output_dir=one")
    second = ("run", "--config_files=c.yaml", "--seed=1")
    yield "A second `run`, to its first step", cost_of(folder, "-c", _UNTIL_FIRST_STEP, *second)
    yield "`recommend`, one user", cost_of(folder, *MULTITAP, "recommend", "one", "--user=1")
    yield "`recommend`, all", cost_of(folder, *MULTITAP, "recommend", "one", "--output=lists.csv")
    yield "`explain`", cost_of(folder, *MULTITAP, "explain", "one", "--user=1")
    yield "Python: `load_run`, `recommend`", cost_of(folder, "-c", _PYTHON_API)
    yield "`analyze`", command("analyze")
    reviews = round(150_000 * (scale or 0.1))
    yield (
        "`synth`, as many rows",
        cost_of(folder, *MULTITAP, "synth", f"--reviews={reviews}", "--categories=A,B"),
    )
    if (scale or 0) > 1:
        return
    yield "`run`, to early stopping", command("run", "--output_dir=whole")
    yield "  its four stages", Cost(training_seconds(stages("whole")))
    if not scale:
        replay = ("--models=MultiTAPPlus", "--split.cutoff=1998-03-01", "--seeds=1", "--periods=4")
        yield "`backtest`, one seed", command("backtest", *replay)
    yield "RecBole-CDR's entry point, 1 epoch", cost_of(folder, "-c", _CDR_ENTRY_POINT)
    yield "RecBole-CDR's entry point, finished", cost_of(folder, "-c", _CDR_ENTRY_POINT)
    studies = {
        "compare": ("--models=LightGCN,BPR", "--seeds=1"),
        "ablate": ("--ablations=temperature", "--seeds=1"),
        "tune": ("--model=BPR", "--trials=2"),
    }
    for name, arguments in studies.items():
        yield f"`{name}`, 1 epoch a run", command(name, *arguments, "--epochs=1")
        yield f"`{name}`, finished", command(name, *arguments, "--epochs=1")


def training_seconds(seconds: dict[str, float]) -> float:
    return sum(cost for stage, cost in seconds.items() if stage not in ("prepare", "evaluate"))
