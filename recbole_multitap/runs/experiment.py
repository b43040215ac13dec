"""The work of one run: prepare, train, test, refit if asked, and save."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch

from dataset_prep.errors import InputError
from dataset_prep.prepare import prepared_pair
from recbole_multitap.data import Pair, load_pair
from recbole_multitap.evaluation import Evaluation, lists_in_turn
from recbole_multitap.host.models import snapshot
from recbole_multitap.runtime.memory import reusing_memory
from recbole_multitap.models.layers.fold_in import evaluate_hidden_users, serve_everyone
from recbole_multitap.own_models import traits
from recbole_multitap.models.recbole.adapter import find_recipe
from recbole_multitap.runs.contents import write_contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.config.settings import Settings
from recbole_multitap.runtime.process_group import GROUP
from recbole_multitap.data.titles import with_titles
from recbole_multitap.training.trainer import Trainer


def train_and_save(settings: Settings, folder: RunFolder, key: str) -> None:
    recipe = find_recipe(settings.model)
    shared = settings.cache_path / "stages"
    trainer = Trainer(choose_device(settings), folder.checkpoints, shared, settings.show_progress)
    with trainer.timing("prepare"):
        pair = prepare_pair(settings)
        # Now, so that a budget too short for the refit is found before any training.
        all_rows = prepare_pair(settings, train_on_all=True) if settings.refit else None
    model = recipe.train(pair, settings, trainer)
    stage_seconds = {
        name: cost for name, cost in trainer.stage_seconds.items() if name != "prepare"
    }
    # From here on, what was chosen on validation counts as given.
    settings = settings.with_options(trainer.chosen)
    with trainer.timing("evaluate"), reusing_memory():
        serving = serve_everyone(recipe, model, pair)
        valid, test = (Evaluation(pair.target, part, settings) for part in ("valid", "test"))
        longest = max(settings.topk)
        validated, tested = lists_in_turn(serving, [valid, test], max(longest, valid.criterion_k))
        tested = tested[:, :longest].copy()
        result: dict[str, Any] = {
            "model": settings.model,
            "seed": settings.seed,
            "source": pair.source.name,
            "target": pair.target.name,
            "synthetic": pair.synthetic,
            "refit": settings.refit,
            "valid": valid.report_on(validated[:, :longest]),
            "test": test.report_on(tested),
            "counts": pair.target.counts,
            "chosen": trainer.chosen,
            "best_epochs": {name: done.best_epoch for name, done in trainer.outcomes.items()},
        }
        if settings.split.hidden_users:
            result["source_only"] = evaluate_hidden_users(serving, pair.target, settings)
    if all_rows:
        with trainer.timing("refit"):
            pair = all_rows
            refitter = Trainer(
                trainer.device,
                trainer.checkpoints,
                shared,
                settings.show_progress,
                result["best_epochs"],
            )
            model = recipe.train(pair, settings, refitter)
            serving = serve_everyone(recipe, model, pair)
    if not GROUP.is_rank_zero:
        return
    result["seconds"] = {name: round(seconds, 2) for name, seconds in trainer.seconds.items()}
    tensors = {"weights": snapshot(model), "tested": {"items": torch.from_numpy(tested)}}
    with folder.staging() as staged:
        facts = write_contents(staged, pair, serving, tensors, recipe.profiles(model, pair))
    record = {
        "key": key,
        "valid_score": valid.criterion_on(validated),
        "stage_seconds": stage_seconds,
        **facts,
        "training": settings.training,
        "settings": settings.model_dump(mode="json", exclude=set(settings.training)),
    }
    folder.publish(record, result)


def prepare_pair(settings: Settings, *, train_on_all: bool = False) -> Pair:
    """With the vectors that the model needs. The leader goes first, and the others find it done."""
    load = cache(lambda: _prepare_alone(settings, train_on_all))

    def keys() -> tuple[str | None, ...]:
        personas = (load().source.personas, load().target.personas)
        return (load().key, *(found.key if found else None for found in personas))

    if GROUP.size > 1:
        leaders = GROUP.on_rank_zero(keys)
        if set(GROUP.gather(keys())) != {leaders}:
            raise InputError(
                "The processes of this job prepared different data. Give them the same files, "
                "and a data_path that all of them share."
            )
    return load()


def _prepare_alone(settings: Settings, train_on_all: bool) -> Pair:
    model = traits(settings.model)
    with prepared_pair(settings, personas=model.personas, train_on_all=train_on_all) as folders:
        pair = load_pair(*folders, personas=model.personas)
        titled: dict[str, Any] = {
            role: with_titles(getattr(pair, role), settings) for role in model.titles
        }
        return replace(pair, **titled)


def choose_device(settings: Settings) -> torch.device:
    if not (settings.use_gpu and torch.cuda.is_available()):
        return torch.device("cpu")
    if settings.gpu_id >= torch.cuda.device_count():
        raise InputError(f"gpu_id: choose a number below {torch.cuda.device_count()}.")
    torch.cuda.init()
    if GROUP.size > 1:
        # NCCL's exchanges go through the current device.
        torch.cuda.set_device(settings.gpu_id)
    return torch.device("cuda", settings.gpu_id)
