"""What is known of a RecBole, RecBole-CDR or user's class before it is built: where it lies, its
defaults, and the settings that it takes. Nothing heavy is imported for it."""

import re
import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    create_model,
)

from dataset_prep.errors import InputError
from dataset_prep.store.files import file_digest, fingerprint
from recbole_multitap.config.loop import Dropout
from recbole_multitap.config.settings import Settings
from recbole_multitap.host import finding
from recbole_multitap.models.config import GradientConfig, ModelConfig
from recbole_multitap.models.recbole.configs import CONFIGS, CrossDomainConfig, EmbeddingConfig

# The option that ties a run to the code that trained it.
DIGEST = "source_digest"
_TYPES: dict[str, Any] = {
    "n_layers": NonNegativeInt,
    "reg_weight": NonNegativeFloat,
    "dropout_prob": Dropout,
}
# RecBole-CDR's models take any other word for their last choice, or fail far into training.
_CHOICES: dict[str, Any] = {
    # DTCDR's other choice, DMF, indexes out of bounds and never trains its target layers.
    "base_model": Literal["NeuMF"],
    "connect_way": Literal["concat", "mean"],
    "latent_factor_model": Literal["MF", "BPR"],
    "loss_type": Literal["CE", "BPR"],
    "mapping_function": Literal["linear", "non_linear"],
}


@dataclass(frozen=True)
class Definition:
    """A class that an adapter can train.

    Attributes:
        model: Its name, or its import path if it is a user's.
        base: The published model that it is or derives from.
        is_cross_domain: Whether it is a `CrossDomainRecommender`.
        files: Its code, where that can change between runs: in a checkout, or the user's own.
        digest: Of those files.
        is_closed_form: Whether it is a user's TRADITIONAL model, which its constructor fits.
    """

    model: str
    base: str | None
    is_cross_domain: bool = False
    files: tuple[Path, ...] = ()
    digest: str | None = None
    is_closed_form: bool = False

    @classmethod
    def of(cls, model: str) -> Self:
        """For the proper name `model`. A user's class needs `finding.trust` first."""
        if model in finding.CDR_MODELS:
            source = (finding.model_file(model),)
            return cls(model, model, True, source, _digest(model, source))
        if not finding.import_path(model):
            return cls(model, model)
        found: Any = finding.users_model(model)
        is_cross_domain = finding.is_cross_domain(found)
        own = [kind for kind in found.__mro__ if not _is_library(kind)]
        files = [getattr(sys.modules.get(kind.__module__), "__file__", None) for kind in own]
        if not all(files):
            raise InputError(f"model: define {model} in a .py file, so that a run can refer to it.")
        paths = tuple(dict.fromkeys(Path(str(file)) for file in files))
        packages = (f"{finding.MODELS_PACKAGE}.", "recbole.model.general_recommender.")
        published = (k.__name__ for k in found.__mro__ if k.__module__.startswith(packages))
        base, is_closed_form = next(published, None), found.type.name == "TRADITIONAL"
        return cls(model, base, is_cross_domain, paths, _digest(found, paths), is_closed_form)

    @property
    def is_users(self) -> bool:
        return self.model != self.base

    @property
    def adapter(self) -> str:
        """Where the `Recommender` that runs it lies."""
        if self.is_cross_domain:
            return "recbole.cross_domain:CrossDomainAdapter"
        if issubclass(self.config_class, EmbeddingConfig):
            return "recbole.embeddings:EmbeddingModel"
        return "recbole.adapter:Adapter"

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Those in the file of its `base`."""
        path = finding.recbole_defaults().get(self.base or "")
        if self.is_cross_domain:
            path = finding.require_package(self.model) / f"properties/model/{self.base}.yaml"
        found = yaml.safe_load(path.read_bytes()) if path and path.is_file() else None
        return {key: _plain(value) for key, value in (found or {}).items()}

    @property
    def config_class(self) -> type[ModelConfig]:
        """Its own settings are typed like their `defaults`, which hold while they are unset."""
        return _config_class(self)

    def _option_types(self) -> dict[str, Any]:
        types = {key: _type_of(default) for key, default in self.defaults.items()}
        if self.is_users:
            # It takes each key that its code looks up by name, so that it needs no declaration and
            # a typo is still refused.
            code = "".join(file.read_text("utf-8", "replace") for file in self.files)
            keys = re.findall(r"""(?:\[|\.get\()\s*["']([A-Za-z]\w*)["']""", code)
            free = {*keys} - types.keys() - {*dir(BaseModel), *dir(CrossDomainConfig)}
            types |= dict.fromkeys(sorted(free), Annotated[Any, BeforeValidator(_plain)])
        if self.is_cross_domain:
            types |= {"overlap_batch_size": PositiveInt} if self.is_users else {}
            for key, default in self.defaults.items():
                if key in _CHOICES and not self.is_users:
                    types[key] = _CHOICES[key]
                elif key.endswith(("_size", "_length")) and key != "share_embedding_size":
                    types[key] = list[PositiveInt] if isinstance(default, list) else PositiveInt
        return {key: _TYPES.get(key, kind) for key, kind in types.items()}


@cache
def _config_class(definition: Definition) -> type[ModelConfig]:
    base = CONFIGS.get(
        definition.model, ModelConfig if definition.is_closed_form else GradientConfig
    )
    base = CrossDomainConfig if definition.is_cross_domain else base
    types = definition._option_types()
    fields: dict[str, Any] = {key: (kind | None, None) for key, kind in types.items()}
    if "embedding_size" in fields or definition.is_cross_domain:
        fields["embedding_size"] = (PositiveInt, 128)
    if definition.digest:
        fields[DIGEST] = (str, definition.digest)
    taken = base.model_fields.keys() | Settings.model_fields.keys()
    own = {key: field for key, field in fields.items() if key not in taken}
    config = create_model(f"{definition.model}Config", __base__=base, **own)
    if issubclass(config, CrossDomainConfig):
        config.model_name, config.published = definition.model, definition.base
        config.published_phases = definition.defaults.get("train_epochs", ())
    return config


@cache
def _digest(loaded: Hashable, files: tuple[Path, ...]) -> str:
    """Taken once for a `loaded` class: an edit to its files does not reach it until a reload."""
    return fingerprint(*map(file_digest, files))


def _is_library(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    return (
        package in {"recbole", "torch", *sys.stdlib_module_names}
        or kind.__module__ == "recbole_cdr.model.crossdomain_recommender"
    )


def _type_of(default: Any) -> Any:
    if isinstance(default, list):
        return list[_type_of(default[0] if default else 0)]  # type: ignore[misc]
    if isinstance(default, bool):
        return bool
    # A default of 1 does not rule out 0.5.
    return int | float if isinstance(default, int | float) else str


def _plain(value: Any) -> Any:
    """Text as the number or truth value that it spells, inside lists and blocks too."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if not isinstance(value, str):
        return value
    # With a leading zero it is a name, such as DMF's '01'.
    if re.fullmatch(r"(?!0\d)[-+.\deE]+", value):
        for number in (int, float):
            with suppress(ValueError):
                return number(value)
    return {"true": True, "false": False}.get(value.lower(), value)
