"""Imports run one way (docs/architecture.md)."""

import ast
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import utils

ROOT = Path(utils.__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("utils/**/*.py"))
}
REFERENCE = {"attention": 0, "positions": 0, "block": 1, "model": 2}
RANKS = REFERENCE | {"exercises": 4, "viz": 4, "classroom": 5, "cli": 6}
OTHER_MODULES = 3


def imports(module):
    """Yield what a module imports, in its functions too. Ruff forbids relative imports."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


GRAPH = {module: set(imports(module)) for module in MODULES}


@pytest.mark.parametrize("module", sorted(MODULES.keys() - {"utils"}))
def test_a_module_imports_nothing_above_it(module):
    assert "utils" not in GRAPH[module], "the table of public names is for users alone"
    own = module.split(".")[1]
    for part in {name.split(".")[1] for name in GRAPH[module] & MODULES.keys()}:
        assert RANKS.get(part, OTHER_MODULES) <= RANKS.get(own, OTHER_MODULES), part
        assert {own, part} != {"exercises", "viz"}


def test_no_imports_go_round_in_a_circle():
    assert set(TopologicalSorter(GRAPH).static_order()) >= MODULES.keys()


@pytest.mark.parametrize("part", REFERENCE)
def test_the_reference_needs_only_torch_and_shape_annotations(part):
    packages = {name.partition(".")[0] for name in GRAPH[f"utils.{part}"]}
    assert packages - sys.stdlib_module_names <= {"torch", "jaxtyping", "utils"}


def test_no_module_hides_a_public_name():
    assert not {f"utils.{name}" for name in utils.__all__} & MODULES.keys()
