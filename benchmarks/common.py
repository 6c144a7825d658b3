"""The data and the models that the benchmarks share. All of it lives in ignored folders."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from looktwice.cli.options import cache_home
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.core.store.repository import open_release
from looktwice.dataset.examples import make_request
from looktwice.dataset.parts import part_namer
from looktwice.evaluation.pairs import answer_pairs, read_pairs
from looktwice.evaluation.rates import Inspect, Outcome, curve, summarise
from looktwice.evaluation.reports import write_results
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.enroll.feature_cache import CachingRunner
from looktwice.train.inspection_network import InspectionNetwork
from looktwice.train.matcher.default import default_checkpoint

ROOT = Path(__file__).parents[1]
ARCHIVES = Path(os.environ.get("LOOKTWICE_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "out" / "benchmarks"
REPOSITORY = WORK / "repository"
PARTS = r"^(tile\d+|spot\d+_\d+)"  # How the defect data names a physical part.


def data(name: str) -> Path:
    """The folder that `NAME.tar.gz` unpacks to."""
    folder = ROOT / "data" / name
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with (
            tarfile.open(ARCHIVES / f"{name}.tar.gz") as archive,
            tempfile.TemporaryDirectory(dir=folder.parent) as aside,
        ):
            archive.extractall(aside, filter="data")
            Path(aside, name).rename(folder)
    return folder


def parts_option(folder: Path) -> list[str]:
    """`--parts` for a product whose file names tell its parts, and nothing for another, which would refuse it."""
    named = any(re.search(PARTS, path.stem) for path in folder.rglob("*"))
    return ["--parts", PARTS] if named else []


def looktwice(*arguments: object) -> None:
    """Run the command as a user would."""
    subprocess.run([Path(sys.executable).with_name("looktwice"), *map(str, arguments)], check=True)


def repository() -> Path:
    """The default segmenter, exported once. Delete `out/benchmarks` to rebuild."""
    if not (REPOSITORY / "models" / "inspect").exists():
        looktwice("export", "--out", REPOSITORY)
    return REPOSITORY


def cached_inspector(checkpoint: Path | None = None) -> Inspector:
    """The served decisions in this process, with each tile encoded once for all the benchmarks.

    The default segmenter runs on ONNX Runtime, and a checkpoint on PyTorch.
    """
    loaded = Checkpoint.load(checkpoint) if checkpoint else default_checkpoint()
    assert isinstance(loaded.network, InspectionNetwork)
    runner = CachingRunner(loaded.network, cache_home())
    if not checkpoint:
        runner.run = open_release(next((repository() / "models").glob("inspect.*.decide"))).run
    return Inspector(runner, InspectorSettings.from_json(loaded.manifest["settings"]))


def inspect_with(inspector: Inspector) -> Inspect:
    return lambda image, **options: inspector.inspect(image, make_request(**options))


def pair_outcomes(split: str, good: int = 0) -> list[Outcome]:
    """The default segmenter's answers to a split's pairs, computed once."""
    file = WORK / f"pairs-{split}-{good}" / "results.json"
    if not file.exists():
        pairs = read_pairs(data("defects") / split / "pairs.csv")
        outcomes = list(answer_pairs(inspect_with(cached_inspector()), pairs, part_namer(PARTS), good))
        file.parent.mkdir(parents=True, exist_ok=True)
        write_results(file.parent, outcomes, summarise(outcomes), curve(outcomes))
    return read_outcomes(file.parent)


def read_outcomes(folder: Path) -> list[Outcome]:
    return [Outcome(**case) for case in json.loads((folder / "results.json").read_bytes())["cases"]]


def spread(draws: np.ndarray) -> str:
    """A figure and its plain bootstrap interval. Entry 0 of `draws` is the figure, which may be a difference."""
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return f"{draws[0]:.3f} ({low:.3f} to {high:.3f})"
