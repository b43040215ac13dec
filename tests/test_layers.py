"""Imports run one way."""

import ast
import doctest
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the bottom up. A package may import from itself and from earlier ones.
LAYERS = [
    *(
        f"dataset_prep.{name}"
        for name in ("version", "errors", "config", "store", "llm", "sources")
    ),
    *(f"dataset_prep.{name}" for name in ("split", "personas", "encoders")),
    *(f"dataset_prep.{name}" for name in ("persona_stage", "prepare", "additions")),
    *(f"recbole_multitap.{name}" for name in ("config", "runtime", "data", "host", "evaluation")),
    *(f"recbole_multitap.{name}" for name in ("training", "models", "runs", "studies")),
    *(f"recbole_multitap.{name}" for name in ("plugin", "api", "cli", "__main__")),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("dataset_prep", "recbole_multitap")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """Ours that `module` imports when it runs, inside functions too."""
    tree = ast.parse(MODULES[module].read_text("utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{name.name}" for name in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys()


def layer(module):
    return LAYERS.index(".".join(module.split(".")[:2]))


def test_no_module_imports_from_a_layer_above_it():
    pairs = [(module, used) for module in MODULES if "." in module for used in imports(module)]
    assert len(pairs) > 100
    assert [(module, used) for module, used in pairs if layer(used) > layer(module)] == []


def test_there_is_no_import_cycle():
    order = TopologicalSorter({module: imports(module) for module in MODULES}).static_order()
    assert set(order) == MODULES.keys()


@pytest.mark.parametrize(
    "module",
    [m for m, path in MODULES.items() if m.startswith("recbole") and b">>>" in path.read_bytes()],
)
def test_the_examples_in_docstrings_hold(module):
    import torch

    assert doctest.testmod(import_module(module), extraglobs={"torch": torch}).failed == 0
