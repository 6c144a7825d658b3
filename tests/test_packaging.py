import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]


def names(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


def listed(file):
    return [line for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]


def test_the_wheel_holds_every_file_of_each_package_and_says_that_it_is_typed(tmp_path):
    folders = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    source = tmp_path / "source"
    for folder in folders:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"looktwice/{file.relative_to(source)}" for file in source.rglob("*") if file.is_file()}
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("looktwice/")}
    assert shipped == expected
    assert {f"looktwice/{folder}/py.typed" for folder in folders} <= shipped


def test_all_that_make_installs_is_pinned_to_a_version_that_looktwice_allows():
    pins = dict(line.split("==") for line in listed("constraints.txt"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    for line in (*PYPROJECT["project"]["dependencies"], *EXTRAS["all"], *listed("requirements-dev.txt")):
        requirement = Requirement(line)
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_no_extra_holds_a_development_tool_or_both_onnx_runtimes():
    for extra in EXTRAS.values():
        assert not names(extra) & names(listed("requirements-dev.txt"))
        assert len(names(extra) & {"onnxruntime", "onnxruntime-gpu"}) == 1


def test_the_extras_that_are_spelt_out_agree():
    assert set(EXTRAS["all"]) == {*EXTRAS["train"], *EXTRAS["triton"], *EXTRAS["ui"]}
    assert set(EXTRAS["train-gpu"]) == set(EXTRAS["train"]) - set(EXTRAS["cpu"]) | set(EXTRAS["gpu"])
