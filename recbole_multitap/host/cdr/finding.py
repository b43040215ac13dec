"""Finding RecBole-CDR, its models and a user's own. Nothing heavy is imported until one is."""

import os
import re
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from dataset_prep.errors import InputError

CDR_MODELS = (
    *("BiTGCF", "CLFM", "CMF", "CoNet", "DCDCSR"),
    *("DeepAPF", "DTCDR", "EMCDR", "NATR", "SSCDR"),
)
MODELS_PACKAGE = "recbole_cdr.model.cross_domain_recommender"
TRUST_VARIABLE = "MULTITAP_TRUST_MODEL"


def import_path(name: str) -> str | None:
    """`name` as `module.Class`, if it names a class in that way or as `module:Class`."""
    found = re.fullmatch(r"((?:[^\W\d]\w*\.)*[^\W\d]\w*)[.:]([^\W\d]\w*)", name)
    return f"{found[1]}.{found[2]}" if found else None


def is_cross_domain(model: str) -> bool:
    return model in CDR_MODELS or import_path(model) is not None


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


def model_class(model: str, *, trusted: bool = False) -> type:
    """A user's module is imported only if `trusted`, because a run folder can name any module."""
    if model in CDR_MODELS:
        model_file(model)
        return getattr(import_module(f"{MODELS_PACKAGE}.{model.lower()}"), model)
    require_package(model)
    module, _, name = model.rpartition(".")
    if trusted or import_path(os.environ.get(TRUST_VARIABLE, "")) == model:
        _import_from_working_directory_too(module)
    elif module not in sys.modules:
        raise InputError(
            f"This run needs the class {model}, and a run folder may not choose what is imported. "
            f"If you trust it, import {module} first, or set {TRUST_VARIABLE}={model}."
        )
    from recbole_cdr.model.crossdomain_recommender import CrossDomainRecommender

    # Not getattr, through which a module could import more.
    found = vars(sys.modules[module]).get(name)
    if not (isinstance(found, type) and issubclass(found, CrossDomainRecommender)):
        raise InputError(
            f"model: {module} has no subclass of CrossDomainRecommender named '{name}'. "
            "Write the model as module.Class."
        )
    return found


def _import_from_working_directory_too(module: str) -> None:
    here = str(Path.cwd())
    added = here not in sys.path
    if added:
        sys.path.append(here)
    try:
        import_module(module)
    except ImportError as error:
        raise InputError(
            f"model: {module} cannot be imported ({error}). Put it, and what it imports, in the "
            "working directory or on PYTHONPATH."
        ) from None
    finally:
        if added:
            sys.path.remove(here)
