"""The shape of the source: who may import whom. Imports inside functions and for annotations count too."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from tilekernel.compiler.pipeline import PASSES

ROOT = Path(__file__).parents[1]
FOLDERS = {"tilekernel": "", **dict.fromkeys(("compiler", "grammar", "passes", "runtime"), "tilekernel.")}
FILES = {
    prefix + ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for folder, prefix in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imported_by(path)) & FILES.keys() for module, path in FILES.items()}


def within(module, *packages):
    return any(f"{module}.".startswith(f"tilekernel.{package}.") for package in packages)


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def test_only_the_pipeline_imports_a_pass():
    passes = {run.__module__ for run in PASSES.values()}
    assert passes < FILES.keys()
    users = {module: names & passes for module, names in IMPORTS.items() if module != "tilekernel.compiler.pipeline"}
    assert {module: names for module, names in users.items() if names} == {}


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("core", ["core"]),
        ("grammar", ["core", "grammar"]),
        ("passes", ["core", "passes"]),
        ("passes.layout", ["core", "passes.layout", "passes.targets.target"]),
        ("passes.ir", ["core", "passes.ir", "passes.layout", "passes.targets.target"]),
        ("runtime", ["core", "runtime"]),
        ("compiler", ["core", "compiler", "grammar", "passes"]),
    ],
)
def test_a_folder_imports_only_what_lies_below_it(package, allowed):
    used = {(module, name) for module, names in IMPORTS.items() if within(module, package) for name in names}
    assert used
    assert [(module, name) for module, name in used if not within(name, *allowed)] == []


def test_shared_passes_import_no_vendor():
    shared = [module for module in FILES if within(module, "passes.tensors", "passes.tiles", "passes.threads")]
    vendors = ("passes.targets.amdgpu", "passes.targets.nvidia", "passes.targets.vendors", "passes.targets.table")
    assert [(module, name) for module in shared for name in IMPORTS[module] if within(name, *vendors)] == []


def test_the_table_of_chips_needs_no_mlir():
    program = "import sys, tilekernel.passes.targets.table; print('mlir' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
