"""From an ordinary RecBole-CDR config to our settings.

A key is honoured, or named in one notice, or refused where the figures would mean something else.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset_prep.config.domain import DomainSettings
from dataset_prep.errors import InputError
from recbole_multitap.config.files import merge

ROLES = ("source", "target")
# Read by the entry point itself.
HOST_DEFAULTS = {"state": "INFO", "reproducibility": True, "checkpoint_dir": "saved"}

_COLUMNS = {
    "USER_ID_FIELD": "user_id",
    "ITEM_ID_FIELD": "item_id",
    "RATING_FIELD": "rating",
    "TIME_FIELD": "timestamp",
}
_COUNT_FILTERS = ("user_inter_num_interval", "item_inter_num_interval")
_IGNORED_IN_DOMAIN = (
    *("load_col", "unload_col", "unused_col", "seq_separator", "seq_len", "NEG_PREFIX"),
    *("LABEL_FIELD", "drop_filter_field", "rm_dup_inter", "filter_inter_by_user_or_item"),
    *("normalize_field", "normalize_all", "additional_feat_suffix", *_COUNT_FILTERS),
)
_IGNORED = (
    *("save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"),
    *("log_wandb", "wandb_project", "eval_step", "clip_grad_norm", "require_pow", "worker"),
    *("loss_decimal_place", "metric_decimal_place", "valid_metric_bigger"),
)
_DOMAIN_KEYS = (
    *("data_path", "field_separator", "encoding", "benchmark_filename"),
    *("val_interval", "threshold", *_COLUMNS, *_IGNORED_IN_DOMAIN),
)
# Each may only be unset or hold the value beside it.
_FIXED = {
    "user_link_file_path": ("", "Give each person the same id in both domains"),
    "item_link_file_path": ("", "Domains meet through users only, so remove it"),
    "threshold": ("", "Every row is a positive. To drop low ratings, set split.min_rating"),
    "repeatable": ("false", "A user's earlier items are never ranked, so remove it"),
    "learner": ("adam", "Training uses Adam, so remove it"),
    "mode": ("full", "The whole catalogue is ranked, so set eval_args.mode to full"),
    "group_by": ("user", "Each user's rows are split, so set eval_args.group_by to user"),
    "dynamic": ("false", "Negatives do not depend on the model, so remove it"),
}
_OWN_SOURCES = ("interactions", "amazon", "movielens_genres")


@dataclass
class Translation:
    """`values` are ready to check, `host` is for the entry point, and `ignored` is for the user."""

    values: dict[str, Any]
    host: dict[str, Any]
    ignored: list[str] = field(default_factory=list)


def translate(given: Mapping[str, Any], *, two_phases: bool) -> Translation:
    """With `two_phases`, the model always trains in SOURCE and then in TARGET."""
    values = _move_shorthands(given)
    host = {key: values.pop(key, None) or default for key, default in HOST_DEFAULTS.items()}
    host["reproducibility"] = str(given.get("reproducibility", True)).lower() != "false"
    result = Translation(values, host)
    result.ignored += _take(values, _IGNORED)
    _refuse(values)
    _translate_domains(result)
    _translate_sampling(result)
    if two_phases:
        _translate_phases(result)
    result.ignored = list(dict.fromkeys(result.ignored))
    return result


def _move_shorthands(given: Mapping[str, Any]) -> dict[str, Any]:
    """`source_dataset` is `source_domain.dataset`, but `source_embedding_size` is a model's."""
    names = {
        f"{role}_{key}": f"{role}_domain.{key}"
        for role in ROLES
        for key in (*_DOMAIN_KEYS, *DomainSettings.model_fields)
    }
    kept = {key: value for key, value in given.items() if key not in names}
    return merge(kept, {names[key]: value for key, value in given.items() if key in names})


def _take(block: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    """Remove `keys` from `block`, and return those that asked for something."""
    taken = {key: str(block.pop(key)).lower() for key in keys if key in block}
    return [key for key, text in taken.items() if not re.fullmatch(r"none|\[[01], ?inf\)", text)]


def _refuse(block: dict[str, Any]) -> None:
    for key, (allowed, cure) in _FIXED.items():
        value = block.pop(key, None)
        if value is not None and str(value).lower() != allowed:
            raise InputError(f"{key}: '{value}' is not supported. {cure}.")


def _block(values: dict[str, Any], key: str) -> dict[str, Any]:
    block = values.pop(key, None) or {}
    if not isinstance(block, Mapping):
        raise InputError(f"{key}: give a block of settings, not '{block}'.")
    return dict(block)


def _translate_domains(result: Translation) -> None:
    values = result.values
    blocks = {role: _block(values, f"{role}_domain") for role in ROLES}
    atomic = [role for role in ROLES if not any(map(blocks[role].get, _OWN_SOURCES))]
    # With our own domain blocks, data_path keeps our meaning.
    inherited = [key for key in _DOMAIN_KEYS if key in values and (atomic or key != "data_path")]
    common = {key: values.pop(key) for key in inherited}
    prepared = Path(result.host["checkpoint_dir"], "prepared")
    floors = set()
    for role in ROLES:
        block = common | blocks[role]
        result.ignored += _take(block, _IGNORED_IN_DOMAIN)
        _refuse(block)
        floors.add(_rating_floor(block.pop("val_interval", None)))
        columns = {ours: block.pop(key, None) or ours for key, ours in _COLUMNS.items()}
        if renamed := {ours: theirs for ours, theirs in columns.items() if ours != theirs}:
            block = merge({"columns": renamed}, block)
        if separator := block.pop("field_separator", None):
            block.setdefault("delimiter", separator)
        block["encoding"] = block.get("encoding") or "utf-8"
        if role in atomic:
            block = _with_atomic_files(role, block, prepared)
        elif "data_path" in common:
            del block["data_path"]
        values[f"{role}_domain"] = block
    if atomic:
        values["data_path"] = prepared
    if len(floors) > 1:
        raise InputError(
            "val_interval: one rating filter serves both domains, so give them both it."
        )
    split = _block(values, "split")
    evaluation = _block(values, "eval_args")
    _refuse(evaluation)
    if split.keys() & {"method", "cutoff"}:
        result.ignored += [f"eval_args.{key}" for key in evaluation]
    elif atomic or evaluation:
        split = _split(evaluation, result.ignored) | split
    floor = floors.pop()
    values["split"] = split if floor is None else {"min_rating": floor} | split


def _rating_floor(intervals: Any) -> float | None:
    if not intervals:
        return None
    text = intervals.get("rating") if isinstance(intervals, Mapping) else None
    found = re.fullmatch(r"\[(-?\d+(\.\d+)?), ?inf[)\]]", str(text))
    if not found or len(intervals) > 1:
        raise InputError(
            "val_interval: only a lowest rating is supported, as in {rating: '[3,inf)'}."
        )
    return float(found[1])


def _with_atomic_files(role: str, block: dict[str, Any], prepared: Path) -> dict[str, Any]:
    name = block.get("dataset")
    if not name:
        raise InputError(f"{role}_domain.dataset is missing. Name the folder of its atomic files.")
    folder = Path(block.pop("data_path", None) or "dataset", str(name)).expanduser()
    if (prepared / str(name)).resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"Prepared data would be written into {folder}, which holds your files. Set "
            "checkpoint_dir to another folder."
        )
    parts = block.pop("benchmark_filename", None) or []
    if not isinstance(parts, list) or len(parts) not in ((0, 3) if role == "target" else range(4)):
        raise InputError(
            f"{role}_domain.benchmark_filename: name its parts, as in [train, valid, test]."
        )
    rows = [folder / f"{name}.{part}.inter" for part in parts] or [folder / f"{name}.inter"]
    for path in rows:
        if not path.is_file():
            raise InputError(
                f"{path} does not exist. Correct dataset, data_path or benchmark_filename of "
                f"{role}_domain. Nothing is downloaded."
            )
    if len(rows) == 2:
        # A source needs no test part. Read twice, these rows count once, as validation.
        rows.append(rows[-1])
    files = dict(
        zip(("interactions", "valid_interactions", "test_interactions"), rows, strict=False)
    )
    items = folder / f"{name}.item"
    return files | ({"items": items} if items.is_file() else {}) | block


def _split(evaluation: dict[str, Any], ignored: list[str]) -> dict[str, Any]:
    method = {"RO": "random", "TO": "per_user"}.get(str(evaluation.pop("order", "RO")))
    shares = evaluation.pop("split", None) or {"RS": [8, 1, 1]}
    ignored += [f"eval_args.{key}" for key in evaluation]
    if isinstance(shares, Mapping) and len(shares) > 1:
        # Blocks merge, so a later file's choice stands beside an earlier one's.
        raise InputError(f"eval_args.split: the config gives {' and '.join(shares)}. Keep one.")
    if method and shares == {"LS": "valid_and_test"}:
        # At least two rows are always held out: one validates and one tests.
        return {"method": method, "holdout": 1e-9}
    try:
        train, valid, test = map(float, shares["RS"])
    except (KeyError, TypeError, ValueError):
        method = None
    if not method or valid != test or min(train, valid) <= 0:
        raise InputError(
            "eval_args: order is RO or TO, and split is {LS: valid_and_test} or has equal "
            "validation and test shares, as in {RS: [0.8, 0.1, 0.1]}."
        )
    return {"method": method, "holdout": round((valid + test) / (train + valid + test), 9)}


def _translate_sampling(result: Translation) -> None:
    """RecBole 1.2 would pass over `neg_sampling`, which is what RecBole-CDR's configs use."""
    sampling = _block(result.values, "train_neg_sample_args")
    _refuse(sampling)
    result.ignored += _take(sampling, ("alpha", "candidate_num"))
    if "neg_sampling" in result.values:
        old = _block(result.values, "neg_sampling")
        _refuse(old)
        if len(old) != 1:
            raise InputError("neg_sampling: give one distribution and count, as in {uniform: 1}.")
        ((distribution, count),) = old.items()
        sampling = {"distribution": distribution, "sample_num": count} | sampling
    if sampling:
        result.values["train_neg_sample_args"] = sampling


def _translate_phases(result: Translation) -> None:
    """A config written for other models may train BOTH at once, or end with OVERLAP."""
    entries = result.values.get("train_epochs")
    if not isinstance(entries, list):
        return
    phases = []
    for entry in map(str, entries):
        kind, _, epochs = entry.partition(":")
        if kind == "OVERLAP":
            result.ignored.append("the phase OVERLAP")
        else:
            phases += [f"SOURCE:{epochs}", f"TARGET:{epochs}"] if kind == "BOTH" else [entry]
    result.values["train_epochs"] = phases
