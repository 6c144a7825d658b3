import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "torchvision", "transformers", "timm"}


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        depth = len(file.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.removeprefix("looktwice.").split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                yield from (name.removeprefix("looktwice.").split(".")[0] for name in names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("core", {"train", "export", "model_repository", "client", "cli", "tritonclient", *HEAVY}),
        ("train", {"export", "model_repository", "client", "cli"}),
        ("export", {"client", "cli"}),
        ("model_repository", {"train", "export", "client", "cli", *HEAVY}),
        ("client", {"train", "export", "model_repository", "cli", *HEAVY}),
        ("cli", HEAVY),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    found = set(imported(folder))
    assert "numpy" in found
    assert not found & forbidden


@pytest.mark.parametrize("module", ["export.engines", "export.releases", "export.thresholds", "cli.evaluation_run"])
def test_changing_what_is_served_and_evaluating_it_need_no_torch(module):
    code = f"import sys, looktwice.{module}; print(*{HEAVY} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
