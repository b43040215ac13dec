"""The real encoder's speed and fidelity, against sentence-transformers' default in the same run.

    python -m benchmarks.encoding items.csv [--texts 2000] [--rounds 3] [--model NAME]

The table needs a `title` column. Personas are the template's, over its `category` if it has one.
Each side runs on the CPU in a fresh process, and its best round counts. Our times include the
cache's writes.
"""

import argparse
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from dataset_prep.config.encoder import ENGLISH_MODEL, EncoderSettings
from dataset_prep.encoders.cached import TextVectors
from dataset_prep.encoders.loading import load_model, load_sentence_transformer
from dataset_prep.personas.database import CATEGORY_CRITERIA
from dataset_prep.personas.levels import LEVEL_NAMES
from dataset_prep.personas.template import write_personas

BASELINE = "sentence-transformers"
SIDES = (BASELINE, "Ours", "Ours, `encoder.exact`")
START = "start-up"
PAPER_TITLES = 118_000


@dataclass(frozen=True)
class Timing:
    seconds: float
    processor_seconds: float
    vectors: np.ndarray


def persona_texts(items: pd.DataFrame, count: int) -> list[str]:
    """Of `count` users, who have random levels in five categories on average."""
    # Without categories, titles' first words stand in for their names.
    names = items.get("category", items.title.str.split().str[:2].str.join(" ")).dropna().to_numpy()
    random, texts = np.random.default_rng(0), []
    for size in random.geometric(1 / 5, count):
        levels = {
            name: random.choice([*LEVEL_NAMES.values()]) for name in random.choice(names, size)
        }
        criterion = random.choice(CATEGORY_CRITERIA)
        texts.append(write_personas({criterion: levels})[criterion])
    return texts


def choose_texts(table: Path, count: int, settings: EncoderSettings) -> dict[str, list[str]]:
    """Distinct texts by kind. They fit the model's limit, past which only we read on."""
    items = pd.read_csv(table, dtype=str).sample(frac=1, random_state=0)
    model = load_model(settings.model, None, settings)

    def fits(text: str) -> bool:
        return len(model.tokenize(settings.text_prefix + text)) <= model.max_tokens

    titles = items.title.dropna().unique()[:count]
    kinds = {"titles": titles, "personas": persona_texts(items, count // 4)}
    return {kind: list(filter(fits, dict.fromkeys(texts))) for kind, texts in kinds.items()}


def open_side(side: str, settings: EncoderSettings, cache: Path) -> Callable[..., np.ndarray]:
    if side == BASELINE:
        model = load_sentence_transformer(settings.model, None, "cpu")
        return partial(model.encode, prompt=settings.text_prefix or None, normalize_embeddings=True)
    settings = settings.model_copy(update={"exact": "exact" in side})
    return partial(TextVectors(settings, cache, False).encode, label="texts")


def measure(side: str, settings: EncoderSettings, kinds: dict[str, list[str]]) -> dict[str, Timing]:
    """Start-up is the imports, the loading and one text."""
    timings, encode = {}, None
    with TemporaryDirectory() as cache:
        for kind, texts in ({START: ["A first text"]} | kinds).items():
            wall, processor = time.perf_counter(), time.process_time()
            encode = encode or open_side(side, settings, Path(cache))
            vectors = encode(texts)
            spent = time.perf_counter() - wall, time.process_time() - processor
            timings[kind] = Timing(*spent, vectors)
    return timings


def report(best: dict[str, dict[str, Timing]]) -> None:
    print("\n| Texts | Encoder | A second | Ratio | By processor time | Mean cosine | Least |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for kind in ("titles", "personas"):
        base = best[BASELINE][kind]
        for side in SIDES:
            own = best[side][kind]
            cosines = (own.vectors * base.vectors).sum(1)
            print(
                f"| {len(cosines):,} {kind} | {side} | {len(cosines) / own.seconds:.0f} "
                f"| {base.seconds / own.seconds:.2f} "
                f"| {base.processor_seconds / own.processor_seconds:.2f} "
                f"| {cosines.mean():.4f} | {cosines.min():.4f} |"
            )
    print(f"\n| Encoder | Start-up | The paper's {PAPER_TITLES:,} titles, at this rate |")
    print("|---|--:|--:|")
    for side, timings in best.items():
        each = timings["titles"].seconds / len(timings["titles"].vectors)
        print(f"| {side} | {timings[START].seconds:.1f} s | {PAPER_TITLES * each:.0f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the local encoder.")
    parser.add_argument("items", type=Path, help="A CSV file with a title column")
    parser.add_argument(
        "--texts", type=int, default=2000, help="Titles; a quarter as many personas"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", default=ENGLISH_MODEL)
    given = parser.parse_args()
    settings = EncoderSettings(model=given.model, use_gpu=False)
    kinds = choose_texts(given.items, given.texts, settings)
    rounds: dict[str, list[dict[str, Timing]]] = {side: [] for side in SIDES}
    for side in SIDES * given.rounds:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rounds[side].append(pool.submit(measure, side, settings, kinds).result())
    # Not at the top, where each side's process would import it before its start-up is timed.
    import torch

    threads = torch.get_num_threads()
    print(f"{given.model} on {platform.machine()}, {threads} of {os.cpu_count()} cores")
    report(
        {
            side: {kind: min((r[kind] for r in own), key=lambda t: t.seconds) for kind in own[0]}
            for side, own in rounds.items()
        }
    )


if __name__ == "__main__":
    main()
