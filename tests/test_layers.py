"""Imports point one way, and the command line starts without the heavy libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import tkgrl

# Each may import only from itself and from earlier lines. docs/architecture.md draws them.
LAYERS = [
    "errors arrays",
    "limits settings progress distributed",
    "data nn",
    "graph",
    "envs paths tasks",
    "training",
    "forecaster",
    "growth registry",
    "agents models",
    "evaluation",
    "evidence",
    "runs",
    "comparison",
    "cli",
    "train evaluate predict explain compare tune describe __main__",
]
HEIGHTS = {name: height for height, line in enumerate(LAYERS) for name in line.split()}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_one_way():
    root, upwards, seen = Path(tkgrl.__file__).parent, [], set()
    for file in set(root.rglob("*.py")) - {root / "__init__.py"}:
        seen.add(own := file.relative_to(root).parts[0].removesuffix(".py"))
        others = {name.split(".")[1] for name in imported(file) if name.startswith("tkgrl.")} - {own}
        upwards += [(str(file), other) for other in others if HEIGHTS[other] >= HEIGHTS[own]]
    assert not upwards and seen == set(HEIGHTS)


def test_help_waits_for_no_heavy_library():
    script = """
import sys, tkgrl.__main__
tkgrl.__main__.main(["--help"])
assert not {"torch", "numba", "duckdb"} & set(sys.modules)
import tkgrl.evaluate, tkgrl.predict, tkgrl.explain, tkgrl.compare, tkgrl.describe
assert not {"torch", "optuna", "matplotlib", "tgb"} & set(sys.modules)
"""
    assert (
        "compare"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )
