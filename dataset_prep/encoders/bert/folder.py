"""Reading a sentence-transformers folder without that library, whose import takes seconds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer

_CONFIG = {"model_type": "bert", "hidden_act": "gelu"}
_CONFIG_DEFAULTS = {"position_embedding_type": "absolute", "is_decoder": False, "auto_map": None}
# A module's options with any other value, or any other name, could change the vectors.
_MODULE_DEFAULTS = {
    "do_lower_case": False,
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_BERT_TOKENIZERS = ("BertTokenizer", "BertTokenizerFast")
_PLAIN_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")


class UnsupportedModel(Exception):
    """The folder holds something other than a plain BERT with mean or CLS pooling."""


@dataclass(frozen=True)
class BertFolder:
    """A model's parts. Its `tokenizer` neither pads nor truncates."""

    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    pooling: str
    tokenizer: Tokenizer
    unknown_token: int | None
    max_tokens: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises `UnsupportedModel`, or what the readers raise for a missing or damaged file."""
        modules = _read(folder / "modules.json")
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        _require(kinds in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]))
        _require(all(module["type"].startswith("sentence_transformers.") for module in modules))
        if (general := folder / "config_sentence_transformers.json").exists():
            _require(not any(map(_read(general).get, ("default_prompt_name", "truncate_dim"))))
        root = folder / modules[0]["path"]
        _require(not (root / "adapter_config.json").exists())
        config = _CONFIG_DEFAULTS | _read(root / "config.json")
        _require((_CONFIG | _CONFIG_DEFAULTS).items() <= config.items())
        options = _read(root / "sentence_bert_config.json")
        max_tokens = options.pop("max_seq_length", None)
        _require(options.items() <= _MODULE_DEFAULTS.items())
        tokenizing = _read(root / "tokenizer_config.json")
        tokenizer, positions = _tokenizer(root, tokenizing), config["max_position_embeddings"]
        weights = load_file(root / "model.safetensors")
        return cls(
            config,
            {name.removeprefix("bert."): w.astype("f4", copy=False) for name, w in weights.items()},
            _pooling(_read(folder / modules[1]["path"] / "config.json")),
            tokenizer,
            tokenizer.token_to_id(_unknown_token(tokenizing)),
            min(max_tokens or tokenizing.get("model_max_length") or positions, positions),
        )


def _tokenizer(root: Path, options: dict[str, Any]) -> Tokenizer:
    kind = options.get("tokenizer_class") or _BERT_TOKENIZERS[0]
    _require(kind in _BERT_TOKENIZERS + _PLAIN_TOKENIZERS)
    tokenizer = Tokenizer.from_file(str(root / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if kind in _BERT_TOKENIZERS:
        _require(type(tokenizer.model).__name__ == "WordPiece")
        # As in transformers, the options win over tokenizer.json.
        tokenizer.normalizer = BertNormalizer(
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            strip_accents=options.get("strip_accents"),
            lowercase=options.get("do_lower_case", True),
        )
    _require(tokenizer.num_special_tokens_to_add(False) > 0)
    return tokenizer


def _unknown_token(options: dict[str, Any]) -> str:
    token = options.get("unk_token") or "[UNK]"
    return token["content"] if isinstance(token, dict) else token


def _pooling(options: dict[str, Any]) -> str:
    flags = [name for name, is_set in options.items() if "pooling_mode_" in name and is_set]
    modes = [_POOLING_FLAGS.get(flag) for flag in flags] or [options.get("pooling_mode")]
    _require(modes in (["mean"], ["cls"]))
    return str(modes[0])


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _require(is_supported: bool) -> None:
    if not is_supported:
        raise UnsupportedModel
