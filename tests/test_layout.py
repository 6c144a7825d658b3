import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "torchvision", "transformers", "timm"}
LAYERS = ["core", "dataset", "model_repository", "client", "evaluation", "train", "export", "serve", "cli"]


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        depth = len(file.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.removeprefix("looktwice.").split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                yield from (name.removeprefix("looktwice.").split(".")[0] for name in names)


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_point_only_to_earlier_layers(folder):
    found = set(imported(folder))
    assert "numpy" in found
    assert not found & set(LAYERS[LAYERS.index(folder) + 1 :])
    assert folder in ("train", "export") or not found & HEAVY


def test_every_package_is_listed_for_installing():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [file.parent.relative_to(ROOT).parts for layer in LAYERS for file in (ROOT / layer).rglob("__init__.py")]
    assert set(listed) == {".".join(("looktwice", *parts)) for parts in found}


@pytest.mark.parametrize("module", ["export.engines", "export.releases", "evaluation.run", "serve.server"])
def test_changing_what_is_served_and_evaluating_it_need_no_torch(module):
    code = f"import sys, looktwice.{module}; print(*{HEAVY} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
