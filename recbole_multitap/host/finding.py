"""Finding RecBole's models, RecBole-CDR's and a user's own, with no heavy import till then."""

import os
import re
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from dataset_prep.errors import InputError

CDR_MODELS = (
    *("BiTGCF", "CLFM", "CMF", "CoNet", "DCDCSR"),
    *("DeepAPF", "DTCDR", "EMCDR", "NATR", "SSCDR"),
)
MODELS_PACKAGE = "recbole_cdr.model.cross_domain_recommender"
TRUST_VARIABLE = "MULTITAP_TRUST_MODEL"
_GENERAL = ("recbole.model.abstract_recommender", "GeneralRecommender")
_CROSS_DOMAIN = ("recbole_cdr.model.crossdomain_recommender", "CrossDomainRecommender")


def import_path(name: str) -> str | None:
    """`name` as `module.Class`, if it names a class in that way or as `module:Class`."""
    found = re.fullmatch(r"((?:[^\W\d]\w*\.)*[^\W\d]\w*)[.:]([^\W\d]\w*)", name)
    return f"{found[1]}.{found[2]}" if found else None


@cache
def recbole_folder() -> Path:
    return Path(str(distribution("recbole").locate_file("recbole")))


@cache
def recbole_defaults() -> dict[str, Path]:
    """Each of RecBole's general models, with the file of its default settings."""
    folder = recbole_folder()
    modules = {path.stem for path in (folder / "model/general_recommender").glob("*.py")}
    files = (folder / "properties/model").glob("*.yaml")
    return {path.stem: path for path in files if path.stem.lower() in modules}


def package_folder() -> Path | None:
    spec = find_spec("recbole_cdr")
    return Path(spec.origin).parent if spec and spec.origin else None


def require_package(needed_by: str) -> Path:
    folder = package_folder()
    if folder is None:
        raise InputError(
            f"{needed_by} needs RecBole-CDR. Run: pip install --no-deps recbole-cdr==0.1.0"
        )
    return folder


def model_file(model: str) -> Path:
    """The source of one of RecBole-CDR's ten models."""
    folder = package_folder()
    path = folder and folder / "model/cross_domain_recommender" / f"{model.lower()}.py"
    if path is None or not path.is_file():
        raise InputError(
            f"{model} is only in RecBole-CDR's repository, not in its wheel. Run `git clone "
            "https://github.com/RUCAIBox/RecBole-CDR`, and put that folder on PYTHONPATH."
        )
    return path


def cdr_model(model: str) -> type:
    """One of RecBole-CDR's ten classes."""
    model_file(model)
    return getattr(import_module(f"{MODELS_PACKAGE}.{model.lower()}"), model)


def trust(model: str) -> None:
    """Import the module of `model`, if it is a class that the user named, as `module.Class`."""
    if import_path(model):
        _import_from_working_directory_too(model.rpartition(".")[0])


def users_model(model: str) -> type:
    """The class `module.Class`. It needs `trust` first, as a run folder can name any module."""
    module, _, name = model.rpartition(".")
    if import_path(os.environ.get(TRUST_VARIABLE, "")) == model:
        trust(model)
    elif module not in sys.modules:
        raise InputError(
            f"This run needs the class {model}, and a run folder may not choose what is imported. "
            f"If you trust it, import {module} first, or set {TRUST_VARIABLE}={model}."
        )
    # Not getattr, through which a module could import more.
    found = vars(sys.modules[module]).get(name)
    if not (isinstance(found, type) and (is_cross_domain(found) or _derives(found, *_GENERAL))):
        raise InputError(
            f"model: {module} has no subclass of GeneralRecommender or CrossDomainRecommender "
            f"named '{name}'. Write the model as module.Class."
        )
    return found


def is_cross_domain(model_class: type) -> bool:
    return _derives(model_class, *_CROSS_DOMAIN)


def _derives(model_class: type, module: str, base: str) -> bool:
    """A base whose module is not imported has no subclass, and RecBole-CDR may be absent."""
    return module in sys.modules and issubclass(model_class, getattr(sys.modules[module], base))


def _import_from_working_directory_too(module: str) -> None:
    here = str(Path.cwd())
    added = here not in sys.path
    if added:
        sys.path.append(here)
    try:
        import_module(module)
    except ImportError as error:
        if (error.name or "").partition(".")[0] == "recbole_cdr":
            require_package(module)
        raise InputError(
            f"model: {module} cannot be imported ({error}). Put it, and what it imports, in the "
            "working directory or on PYTHONPATH."
        ) from None
    finally:
        if added:
            sys.path.remove(here)
