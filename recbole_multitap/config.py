"""From presets, YAML files and overrides to checked settings. No value is ever evaluated."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from dataset_prep.errors import InputError, suggest
from recbole_multitap.catalogue import checked_options, model_options, resolve_model
from recbole_multitap.own_models import traits
from recbole_multitap.settings import Settings

_PACKAGE = Path(__file__).parent
# A wheel holds the presets inside the package; a checkout holds them beside it.
PRESETS = (
    _PACKAGE / "properties"
    if (_PACKAGE / "properties").is_dir()
    else _PACKAGE.parent / "properties"
)

ConfigFiles = str | Path | Sequence[str | Path]


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for each setting's own type to read: YAML alone would turn the name
    `007` into 7 and `no` into False."""

    yaml_implicit_resolvers = {
        first: [entry for entry in resolvers if entry[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def load_settings(config_files: ConfigFiles = (), overrides: Mapping[str, Any] = {}) -> Settings:
    """Later files win over earlier ones, then the model's own block, then `overrides`."""
    return validate(gather(config_files, overrides))


def gather(config_files: ConfigFiles, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The values that `load_settings` checks."""
    values = _read_files(config_files)
    overridden = merge(values, overrides)
    model = resolve_model(str(overridden.get("model") or Settings.model_fields["model"].default))
    values = merge(merge(values, _model_block(overridden, model)), overrides)
    values.pop("models", None)
    return values | {"model": model}


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """`--key=value` and `--key value` pairs. A key with no value is true."""
    values: dict[str, Any] = {}
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--"):
            raise InputError(f"'{argument}' is not a setting. Write settings as --key=value.")
        key, equals, text = argument[2:].partition("=")
        if not equals:
            text = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        is_yaml = text.startswith(("[", "{")) or text in ("~", "null")
        values[key] = _parse_yaml(text, f"--{key}") if is_yaml else text
    return values


def read_yaml_option(text: str, option: str) -> Any:
    """A block on the command line, or else the file that `text` names."""
    if text.startswith("{"):
        return _parse_yaml(text, option)
    return _parse_yaml(Path(text).expanduser().read_bytes(), text) or {}


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """`update` laid over `base`, block by block. A dotted key reaches into a block."""
    merged = dict(base)
    for dotted, value in update.items():
        key, dot, rest = str(dotted).partition(".")
        value = {rest: value} if dot else value
        if isinstance(value, Mapping):
            below = merged.get(key)
            value = merge(below if isinstance(below, Mapping) else {}, value)
        merged[key] = value
    return merged


def _file_names(config_files: ConfigFiles) -> Iterable[str]:
    for entry in [config_files] if isinstance(config_files, str | Path) else config_files:
        # RecBole separates files with spaces, but a real path may hold one too.
        is_one = Path(entry).expanduser().is_file()
        yield from [str(entry)] if is_one else re.findall(r"[^\s,]+", str(entry))


def _locate(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    presets = {preset.stem: preset for preset in PRESETS.glob("*.yaml")}
    # `properties/demo.yaml` names the preset outside a checkout too.
    if path.stem in presets and path in (Path(path.stem), Path("properties", f"{path.stem}.yaml")):
        return presets[path.stem]
    raise InputError(
        f"{name} is neither a file nor a preset.{suggest(path.stem, presets)} "
        f"The presets are {', '.join(sorted(presets))}."
    )


def _read_files(config_files: ConfigFiles, extending: Sequence[Path] = ()) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for path in map(_locate, _file_names(config_files)):
        if path.resolve() in extending:
            raise InputError(f"{path} extends itself. Remove its 'extends'.")
        content = _parse_yaml(path.read_bytes(), str(path)) or {}
        if not isinstance(content, dict):
            raise InputError(f"{path} holds no settings. Write one 'key: value' on each line.")
        base = _read_files(content.pop("extends", None) or (), [*extending, path.resolve()])
        values = merge(merge(values, base), content)
    return values


def _parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{where}, line {line}: {error.problem}. Correct the YAML there."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None


def model_block(config_files: ConfigFiles, model: str) -> Mapping[str, Any]:
    """What the files say under `models` of this one."""
    return _model_block(_read_files(config_files), model)


def _model_block(values: Mapping[str, Any], model: str) -> Mapping[str, Any]:
    blocks = values.get("models") or {}
    if not isinstance(blocks, Mapping) or not all(isinstance(b, Mapping) for b in blocks.values()):
        raise InputError("models: give each model a block, as in models: {NGCF: {epochs: 50}}.")
    own = [block for name, block in blocks.items() if resolve_model(name) == model]
    return reduce(merge, own, {})


def validate(values: dict[str, Any]) -> Settings:
    if "options" in values:
        raise InputError("Unknown setting 'options'. Give a model's own settings at the top level.")
    values = merge(merge({}, traits(values["model"]).defaults), values)
    own = model_options(values["model"])
    own_keys = own.model_fields.keys() - Settings.model_fields.keys()
    common = {key: value for key, value in values.items() if key not in own_keys}
    try:
        options = own.model_validate({key: values[key] for key in own_keys & values.keys()})
        settings = Settings.model_validate(common)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better thing to report.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise InputError(_explain(first, [*setting_names(Settings), *own_keys])) from None
    given = options.model_dump(exclude_unset=True)
    return settings.model_copy(update={"options": checked_options(settings, given)})


def setting_names(section: type[BaseModel], prefix: str = "") -> list[str]:
    """The dotted name of every setting."""
    names = []
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        blocks = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        names.append(prefix + name)
        names += setting_names(blocks[0], f"{prefix}{name}.") if blocks else []
    return names


def _explain(error: Mapping[str, Any], known: Sequence[str]) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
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
    if error["type"] == "value_error":
        return f"{key or 'Settings'}: {error['ctx']['error']}."
    if error["type"] == "model_type":
        return f"{key}: give a block of settings, not '{error['input']}'. See docs/settings.md."
    return f"{key}: {error['msg']}, not '{error['input']}'."
