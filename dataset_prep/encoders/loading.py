"""Loading a sentence-transformers model: from this machine if it is here, else from the hub."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dataset_prep.config.encoder import EncoderSettings
from dataset_prep.encoders.text_model import TextModel, TorchModel
from dataset_prep.errors import InputError
from dataset_prep.store.files import file_stamp, fingerprint, writing_to

log = logging.getLogger("multitap")


def load_model(location: str, revision: str | None, settings: EncoderSettings) -> TextModel:
    """The model on the device that `settings` name. On a CPU, ONNX Runtime runs it if it can.

    Args:
        location: A folder, or a name on the hub.
        revision: A commit, tag or branch of the latter.
        settings: For `use_gpu`, `gpu_id` and `exact`.
    """
    device = _device(settings)
    if device == "cpu" and (found := _load_onnx(location, revision, settings.exact)):
        return found
    model = TorchModel(load_sentence_transformer(location, revision, device))
    # That may have downloaded it, and a first run must give the vectors of later ones.
    return (device == "cpu" and _load_onnx(location, revision, settings.exact)) or model


def _load_onnx(location: str, revision: str | None, exact: bool) -> TextModel | None:
    import torch

    folder = _snapshot(location, revision) or Path(location)
    try:
        return _onnx_bert(folder, folder_stamp(folder), exact, torch.get_num_threads())
    except Exception as error:
        # sentence-transformers runs other models, fetches missing files and explains damaged ones.
        log.debug("ONNX Runtime does not run %s: %r", folder, error)
        return None


@lru_cache(maxsize=1)
def _onnx_bert(folder: Path, stamp: str, exact: bool, threads: int) -> TextModel:
    """Kept while the folder's `stamp` holds, or each update and trial would quantise it again."""
    from dataset_prep.encoders.bert.model import OnnxBert

    return OnnxBert(folder, exact=exact, threads=threads)


def load_sentence_transformer(location: str, revision: str | None, device: str | None) -> Any:
    """As `load_model`, but always by that library, whose import alone takes seconds."""
    from sentence_transformers import SentenceTransformer

    load = partial(SentenceTransformer, device=device)
    try:
        with _no_loading_bar(), writing_to(Path("the model hub's cache (HF_HOME)")):
            # Asking an unreachable hub first would take minutes of retries. As a folder, since
            # by name the hub's client calls out even with `local_files_only`.
            if snapshot := _snapshot(location, revision):
                # A download that broke off fails in many ways, and the hub completes it.
                with suppress(Exception):
                    model = load(str(snapshot), local_files_only=True)
                    if _has_vocabulary(model):
                        return model
            return load(location, revision=revision)
    except (OSError, SafetensorError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"The encoder '{location}' did not load{at} ({cause}). Set encoder.model to a "
            "sentence-transformers model on the hub, or to a folder that holds one"
            + (", and encoder.revision to a commit or branch that it has." if revision else ".")
        ) from None


def folder_stamp(folder: Path) -> str:
    """It changes with any file of a model, which can be trained further under the same name."""
    return fingerprint([file_stamp(path) for path in sorted(folder.rglob("*")) if path.is_file()])


def cached_commit(name: str, revision: str | None) -> str | None:
    """The commit that a revision of a hub model stands for on this machine, once it is loaded."""
    snapshot = _snapshot(name, revision)
    return snapshot.name if snapshot else None


def _snapshot(name: str, revision: str | None) -> Path | None:
    """The revision's folder in the hub's cache."""
    found = None if Path(name).is_dir() else _cached_file(name, "modules.json", revision)
    # If that file was never asked for, the pooling that it names would be left out in silence.
    if found is not None and not isinstance(found, str):
        found = _cached_file(name, "config.json", revision)
    return Path(found).parent if isinstance(found, str) else None


def _cached_file(name: str, file: str, revision: str | None) -> object:
    """Its path, or a marker that the model has no such file, or None if that is unknown."""
    from huggingface_hub import try_to_load_from_cache

    folder = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    # The library takes a bare name for one of its own models.
    for repository in [name] if "/" in name else [f"sentence-transformers/{name}", name]:
        with suppress(ValueError):
            if (found := try_to_load_from_cache(repository, file, folder, revision)) is not None:
                return found
    return None


def _has_vocabulary(model: Any) -> bool:
    """Without its files, transformers builds a tokenizer of special tokens alone."""
    special = getattr(model.tokenizer, "all_special_tokens", None)
    return special is None or len(model.tokenizer) > len(special)


def _device(settings: EncoderSettings) -> str | None:
    import torch

    if not settings.use_gpu:
        return "cpu"
    if not torch.cuda.is_available():
        # The library finds any other accelerator, such as Apple's.
        return None if torch.accelerator.is_available() else "cpu"
    if settings.gpu_id >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no GPU {settings.gpu_id}. Set gpu_id below {count}.")
    return f"cuda:{settings.gpu_id}"


@contextmanager
def _no_loading_bar() -> Iterator[None]:
    """Hide transformers' own bar. Its `disable_progress_bar` would hide the hub's downloads too."""
    from transformers.utils.logging import set_tqdm_hook

    def hidden(factory: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return factory(*args, **options | {"disable": True})

    previous = set_tqdm_hook(hidden)
    try:
        yield
    finally:
        set_tqdm_hook(previous)
