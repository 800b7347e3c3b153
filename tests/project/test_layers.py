"""Imports point one way, without circles, and the command line starts without the heavy libraries."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from support.folders import ROOT

import tkgrl

# Each imports only from its own layer and from earlier ones. docs/architecture.md draws them.
LAYERS = [
    "_utils _kernels data",
    "envs interfaces algorithms agents models registry extend",
    "evaluation forecasts outlooks reports",
    "runs training comparison",
    "cli server train update evaluate predict explain outlook serve compare leaderboard tune pretrain "
    "describe __main__",
]
HEIGHTS = {name: height for height, line in enumerate(LAYERS) for name in line.split()}
PACKAGE = Path(tkgrl.__file__).parent
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imported(file, for_types=True):
    """The modules that `file` imports anywhere: within functions too, and perhaps only for type checkers."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    if not for_types:
        tree.body = [
            node for node in tree.body if ast.unparse(getattr(node, "test", node)) != "TYPE_CHECKING"
        ]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            whole = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in whole)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


# `tkgrl` itself is left out: it only names the public API, which it loads on first use.
IMPORTS = {name: set(imported(file)) - {"tkgrl"} for name, file in FILES.items() if name != "tkgrl"}


def layer(module):
    return module.split(".")[1]


def test_imports_point_one_way():
    upwards = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if other.startswith("tkgrl.") and HEIGHTS[layer(other)] > HEIGHTS[layer(module)]
    ]
    assert not upwards
    assert set(map(layer, IMPORTS)) == set(HEIGHTS)


def test_no_modules_import_each_other_in_a_circle():
    """A report may name the type of the result that it shows, though that result imports the report."""
    imports = {
        name: set(imported(FILES[name], for_types=not name.startswith("tkgrl.reports"))) for name in IMPORTS
    }
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= set(imports)


def test_only_the_kernels_import_numba():
    users = (name for name, others in IMPORTS.items() if any(o.startswith(("numba", "llvm")) for o in others))
    assert set(map(layer, users)) == {"_kernels"}


@pytest.mark.slow
def test_help_waits_for_no_heavy_library():
    script = """
import sys, tkgrl.__main__
tkgrl.__main__.main(["--help"])
assert not {"torch", "numba", "duckdb"} & set(sys.modules)
import tkgrl.evaluate, tkgrl.predict, tkgrl.explain, tkgrl.outlook, tkgrl.compare, tkgrl.describe
assert not {"torch", "optuna", "matplotlib", "tgb"} & set(sys.modules)
"""
    assert (
        "compare"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.slow
def test_opening_a_run_does_not_wait_for_duckdb():
    script = "import sys, tkgrl.runs.run; print(*{'torch', 'duckdb'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "torch\n"


@pytest.mark.slow
def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    used = {module.partition(".")[0] for file in FILES.values() for module in imported(file)}
    providers = packages_distributions()
    for package in used - sys.stdlib_module_names - {"tkgrl"}:
        assert declared & {name.lower().replace("_", "-") for name in providers[package]}, package


def test_the_architecture_page_lists_the_layers_in_order():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    listed = re.findall(r"(?m)^\| (\d) \| (`.*?) \|", page)
    heights = {name: int(layer) - 1 for layer, names in listed for name in re.findall(r"\w+", names)}
    assert heights == HEIGHTS
