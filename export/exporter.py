"""Add a checkpoint to a repository as a new release."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import onnx

from .. import core
from ..core.errors import InputError
from ..core.imaging.tiling import TILES_AT_ONCE
from ..core.store import manifest
from ..core.store.repository import DECIDE, GRAPH_FILE, check_name, make_decider, open_release, step_name
from ..train.checkpoint import Checkpoint
from ..train.common.torch_runner import TorchRunner
from . import configs, deployment, parity, releases, tracing
from .precision import acceptance, fp16, int8

PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "fp16"), "tensorrt": ("fp32", "fp16")}
SMALL_PICTURE = 64  # On a CPU, a batch of larger ones is no faster than taking them in turn, and often slower.


@dataclass(frozen=True)
class Options:
    """Without a `precision`, a GPU target gets FP16 where there are `images` to check it on, and all else FP32."""

    target: str = "cpu"
    precision: str | None = None
    images: Mapping[str, Path] = field(default_factory=dict)  # By model.

    def precision_of(self, name: str) -> str:
        precision = self.precision or ("fp16" if self.target != "cpu" and name in self.images else "fp32")
        if precision not in PRECISIONS[self.target]:
            raise InputError(f"--target {self.target} takes --precision {' or '.join(PRECISIONS[self.target])}")
        if precision != "fp32" and name not in self.images:
            raise InputError(f"{precision} must first be checked on your own images: add --images {name}=DIR")
        return precision


def export(
    checkpoints: Mapping[str, Checkpoint],
    repository: Path,
    options: Options | None = None,
    wait: releases.WaitUntilReady | None = None,
) -> list[manifest.Manifest]:
    """Add or replace each name, and leave the repository's other models. Returns the releases' manifests.

    Nothing that is served changes until every release is built and has passed its parity check.
    """
    options = options or Options()
    manifest.check_replaceable(repository, "repository")
    for name in checkpoints:
        options.precision_of(check_name(name))
    if strangers := options.images.keys() - checkpoints.keys():
        raise InputError(f"--images names {strangers.pop()!r}, and the models are: {', '.join(checkpoints)}")
    samples = {name: acceptance.choose(options.images[name]) for name in options.images}
    if manifest.is_vacant(repository):
        with manifest.staged(repository, "repository") as folder:
            manifest.write(folder, "repository", {})
    with releases.changing(repository) as staging:
        steps = [_build(name, each, options, samples.get(name), staging) for name, each in checkpoints.items()]
        documents = [manifest.read(step, "release") for step in steps]
        releases.install(steps, repository, wait)
        deployment.write(repository)
    return documents


def _build(
    name: str, checkpoint: Checkpoint, options: Options, samples: acceptance.Samples | None, staging: Path
) -> Path:
    task, graphs, settings = checkpoint.manifest["task"], checkpoint.graphs(), checkpoint.manifest["settings"]
    release, gpu, precision = releases.new_id(), options.target != "cpu", options.precision_of(name)
    if task == "inspect" and gpu:
        settings = settings | {"tiles_at_once": TILES_AT_ONCE}
    else:  # Stacking tiles gains nothing on a CPU.
        graphs.pop("pick", None)
    if task == "classify" and not gpu and settings["preprocessing"]["size"] > SMALL_PICTURE:
        settings = settings | {"at_once": 1}
    files = {graph: staging / step_name(name, release, graph) / GRAPH_FILE for graph in graphs}
    for graph, file in zip(graphs.values(), files.values(), strict=True):
        model = tracing.trace(graph, fuse=options.target != "tensorrt")
        file.parent.mkdir(parents=True)
        tracing.save(model, file)
        examples = {tensor: example.shape for tensor, (example, _) in graph.inputs.items()}
        ends = tracing.tensors(model.graph.input), tracing.tensors(model.graph.output)
        configs.write(file.parents[1], configs.graph_config(*ends, examples, gpu))

    decide = staging / step_name(name, release, DECIDE)
    _copy_code(task, decide / "1")
    configs.write(decide, configs.decide_config(task))
    document = {
        "task": task,
        "model": name,
        "release": release,
        "target": options.target,
        "precision": "fp32",
        "made_by": {package: version(package) for package in ("looktwice", "torch", "onnx")},
        "graphs": {graph_name: graph.outputs for graph_name, graph in graphs.items()},
        "profiles": {graph_name: graph.profile for graph_name, graph in graphs.items() if graph.profile},
        "settings": settings,
        "training": checkpoint.manifest["training"],
    }
    manifest.write(decide, "release", document)
    parity.write_reference(decide, make_decider(document, TorchRunner(graphs, "cpu")))
    full = open_release(decide, "cpu")
    document["parity"] = parity.check(decide, full)
    if precision != "fp32" and samples:
        feeds = acceptance.feeds(document, full.run, samples) if precision == "int8" else {}
        for graph in document["profiles"].keys() & {"classify", "encode"}:
            model = onnx.load(files[graph])
            reduced = fp16.halve(model) if precision == "fp16" else int8.quantise(model, feeds[graph])
            tracing.save(reduced, files[graph])
        manifest.write(decide, "release", document := document | {"precision": precision})
        document |= acceptance.accept(document, full.run, open_release(decide, "cpu").run, samples)
        manifest.write(decide, "release", document)
        parity.write_reference(decide, open_release(decide, "cpu"))
    manifest.write(decide, "release", document)
    return decide


def _copy_code(task: str, version_folder: Path) -> None:
    package, ignore = version_folder / "looktwice", shutil.ignore_patterns("__pycache__")
    shutil.copytree(configs.TEMPLATES / f"{task}_decide" / "1", version_folder, ignore=ignore)
    shutil.copytree(Path(core.__file__).parent, package / "core", ignore=ignore)
    (package / "model_repository").mkdir()
    for module in configs.TEMPLATES.glob("*.py"):
        shutil.copy(module, package / "model_repository")
    (package / "__init__.py").touch()
    (version_folder / "__pycache__").touch()  # A file, so that Triton's stub cannot write into the release.
