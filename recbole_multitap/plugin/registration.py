"""Putting our models where RecBole-CDR looks for them. It has no hook for plugins."""

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from recbole_multitap.host.finding import CDR_MODELS, MODELS_PACKAGE, require_package
from recbole_multitap.host.compat import put_back_removed_names
from recbole_multitap.own_models import OWN_MODELS


def register() -> None:
    """Make `recbole_cdr.quick_start.run_recbole_cdr(model="MultiTAP", ...)` work.

    This changes the imported `recbole_cdr` for the whole process. Calling it again does no harm.
    """
    require_package("register()")
    from recbole_multitap.host.cdr import loaders
    from recbole_multitap.plugin.config import CheckedConfig
    from recbole_multitap.plugin.trainer import RecipeTrainer

    # The entry point builds models outside any block of ours.
    put_back_removed_names()
    for name, replacement, home in (
        ("CDRConfig", CheckedConfig, "config"),
        ("create_dataset", loaders.create_dataset, "data"),
        ("data_preparation", loaders.data_preparation, "data"),
    ):
        for module in (home, "quick_start.quick_start"):
            setattr(import_module(f"recbole_cdr.{module}"), name, replacement)
    own = [name for name, model in OWN_MODELS.items() if model.phases]
    for name in own:
        _add_model(name)
    for name in (*own, *CDR_MODELS):
        setattr(import_module("recbole_cdr.trainer"), f"{name}Trainer", RecipeTrainer)


@cache
def _add_model(name: str) -> None:
    from recbole_multitap.plugin.models import Adapter
    from recbole_multitap.models.recbole.adapter import find_recipe

    module = module_from_spec(ModuleSpec(f"{MODELS_PACKAGE}.{name.lower()}", None))
    core: Any = find_recipe(name).model_class
    members = {"__module__": module.__name__, "input_type": core.input_type}
    setattr(module, name, type(name, (Adapter,), members))
    sys.modules[module.__name__] = module
