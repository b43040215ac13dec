"""From presets, YAML files and overrides to a run's checked settings. Nothing is evaluated."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from dataset_prep.errors import InputError, in_words, suggest
from recbole_multitap.config.files import ConfigFiles, merge, read_files
from recbole_multitap.config.settings import Settings
from recbole_multitap.host.cdr.translate import recbole_keys, translate
from recbole_multitap.host.finding import trust
from recbole_multitap.models.multitap.config import VARIANT_SETTINGS, MultiTAPConfig
from recbole_multitap.models.registry import config_class, resolve_model

log = logging.getLogger("multitap")

DEFAULT_MODEL: str = Settings.model_fields["model"].default
_OPEN_TO_UPDATES = (
    *("source_domain", "target_domain", "id_matching"),
    *("data_path", "budget", "use_gpu", "gpu_id", "show_progress"),
)


@dataclass(frozen=True)
class Checked:
    """A run's `settings`, the `unread` keys that came with them, and what the `host` reads."""

    settings: Settings
    unread: Sequence[str]
    host: Mapping[str, Any]


def load_settings(
    config_files: ConfigFiles = (),
    overrides: Mapping[str, Any] = {},
    *,
    default_model: str = DEFAULT_MODEL,
    required: Collection[str] = VARIANT_SETTINGS,
) -> Settings:
    """Check a run's settings. One notice names those that have no effect on its model.

    Args:
        config_files: Paths and presets. Later ones win, and then the model's own block in them.
        overrides: They win over all. A dotted key reaches into a block.
        default_model: For when neither names one.
        required: Keys that are an error in `overrides` if the model does not read them.

    Example:
        >>> load_settings("demo", {"model": "bpr", "epochs": 5}).options["epochs"]
        5
    """
    checked = check(gather(config_files, overrides, default_model))
    typed = merge({}, overrides)
    require_read(checked, typed.keys() & set(required))
    # Presets serve every model, and are nothing for the user to cure.
    presets, own = read_files(config_files), read_files(config_files, presets=False)
    quiet = presets.keys() - own.keys() - typed.keys() - {"persona"}
    report_unread(checked.settings.model, [key for key in checked.unread if key not in quiet])
    return checked.settings


def with_reading_changes(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """A finished run's `settings`, with `overrides` of those that an update may change."""
    changes = merge({}, overrides)
    for key in sorted(changes.keys() - set(_OPEN_TO_UPDATES)):
        raise InputError(
            f"An update has no setting '{key}'.{suggest(key, _OPEN_TO_UPDATES)} It can change "
            f"{', '.join(_OPEN_TO_UPDATES)}."
        )
    values = settings.model_dump(mode="json")
    if device := {key: changes[key] for key in ("use_gpu", "gpu_id") if key in changes}:
        changes["encoder"] = device
    try:
        changed = Settings.model_validate(merge(values, changes))
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], setting_names(Settings))) from None
    if [d.dataset for d in changed.domains] != [d.dataset for d in settings.domains]:
        raise InputError("An update cannot rename a domain. Leave out dataset.")
    return changed


def require_read(checked: Checked, keys: Collection[str]) -> None:
    """Raise if the model does not read one of the top-level `keys`."""
    for key in sorted(set(keys) & set(checked.unread)):
        owner = ", or choose --model=MultiTAP" if key in VARIANT_SETTINGS else ""
        raise InputError(f"{checked.settings.model} has no setting '{key}'. Leave it out{owner}.")


def report_unread(model: str, unread: Sequence[str]) -> None:
    """Log the notice for the keys that `model` leaves `unread`, if there are any."""
    if unread:
        log.warning(
            "These have no effect on %s: %s. docs/settings.md says which model reads what.",
            model,
            ", ".join(unread),
        )


def gather(
    config_files: ConfigFiles, overrides: Mapping[str, Any], default_model: str = DEFAULT_MODEL
) -> dict[str, Any]:
    """The values that `load_settings` checks, for the same arguments."""
    values = read_files(config_files)
    overridden = merge(values, overrides)
    model = resolve_model(str(overridden.get("model") or default_model))
    values = merge(merge(values, model_block(overridden, model)), overrides)
    values.pop("models", None)
    values.pop("compare", None)
    return values | {"model": model}


def model_block(values: Mapping[str, Any], model: str) -> Mapping[str, Any]:
    """What `values` say of `model` under `models`, by any of its names."""
    blocks = values.get("models") or {}
    if not isinstance(blocks, Mapping) or not all(isinstance(b, Mapping) for b in blocks.values()):
        raise InputError("models: give each model a block, as in models: {NGCF: {epochs: 50}}.")
    own = [block for name, block in blocks.items() if resolve_model(name) == model]
    return reduce(merge, own, {})


def check(given: Mapping[str, Any]) -> Checked:
    """Check the values that `gather` has `given`, which may be those of a RecBole-CDR config."""
    if "options" in given:
        raise InputError("Unknown setting 'options'. Give a model's own settings at the top level.")
    trust(given["model"])
    own = config_class(given["model"])
    translation = translate(given, own.model_fields, two_phases=own is MultiTAPConfig)
    values = translation.values
    # One file may serve several models, and may come from RecBole.
    shared = {*MultiTAPConfig.model_fields, *recbole_keys()}
    unread = shared - own.model_fields.keys() - Settings.model_fields.keys()
    common = {k: v for k, v in values.items() if k not in unread and k not in own.model_fields}
    try:
        options = {k: v for k, v in values.items() if k in own.model_fields}
        # First alone, so that a fault in the model's settings is reported before any in the data's.
        own.model_validate(options)
        settings = Settings.model_validate(common)
        config = own.model_validate(own.defaults_for(settings) | options)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        known = [*setting_names(Settings), *setting_names(own)]
        raise InputError(_explain(first, known)) from None
    config.check(settings)
    if config.one_source and len(sources := settings.read_sources) > 1:
        raise InputError(
            f"{settings.model} reads one source, and is given {in_words(sources)}. Keep one in "
            "source_domain, or name the others in without_sources."
        )
    if not own.reads_personas:
        unread |= {"persona"} if config.reads_titles else {"persona", "encoder"}
    named = [key for key, value in values.items() if key in unread and value is not None]
    settings = settings.model_copy(update={"options": config.options()})
    return Checked(settings, [*named, *translation.unread], translation.host)


def setting_names(section: type[BaseModel], prefix: str = "") -> list[str]:
    """The dotted name of every setting in `section`, after `prefix`."""
    names = []
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        blocks = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        names.append(prefix + name)
        names += setting_names(blocks[0], f"{prefix}{name}.") if blocks else []
    return names


def _explain(error: Mapping[str, Any], known: Sequence[str]) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    place = ""
    if error["loc"][:1] == ("source_domain",) and error["loc"][1:2] > (0,):
        place = f"In source {error['loc'][1] + 1}: "
    return place + _explain_key(key, error, known)


def _explain_key(key: str, error: Mapping[str, Any], known: Sequence[str]) -> str:
    if error["type"] == "extra_forbidden":
        # A nested setting typed without its block is nearer than any spelling.
        nested = [name for name in known if name.endswith(f".{key}")]
        hint = f" Did you mean '{nested[0]}'?" if nested else suggest(key, known)
        return f"Unknown setting '{key}'.{hint or ' docs/settings.md lists them all.'}"
    if error["type"] == "missing":
        cure = (
            "Give split.cutoff, or set split.method to per_user."
            if key == "split"
            else ("Set it in a file given as --config_files, or try --config_files=demo.")
        )
        return f"The setting '{key}' is missing. {cure}"
    # Pydantic adds the name of a union's member.
    key = max((name for name in known if f"{key}.".startswith(f"{name}.")), key=len, default=key)
    if error["type"] == "value_error":
        return f"{key or 'Settings'}: {error['ctx']['error']}."
    if error["type"] == "model_type":
        return f"{key}: give a block of settings, not '{error['input']}'. See docs/settings.md."
    return f"{key}: {error['msg']}, not '{error['input']}'."
