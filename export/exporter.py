"""Add a checkpoint to a repository as a new release."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from ..core.classifier import BATCH, ClassifierSettings
from ..core.errors import InputError
from ..core.runtime.targets import CPU, Target, find_target
from ..core.store import manifest
from ..core.store.repository import DECIDE, Settings, check_name, graph_files, make_decider, open_release, step_name
from ..train.checkpoint import Checkpoint
from ..train.common.torch_runner import Graph, TorchRunner
from . import calibrations, configs, decide_step, deployment, parity, releases, tracing
from .precision import acceptance, lowering

SMALL_PICTURE = 64  # On a CPU, a batch of larger ones is no faster than taking them in turn, and often slower.


@dataclass(frozen=True)
class Options:
    """Without a `precision`, a model with `images` to check it on gets the target's default, and any other FP32."""

    target: str = "cpu"
    precision: str | None = None
    images: Mapping[str, Path] = field(default_factory=dict)  # By model.
    reset_calibration: bool = False  # Use the checkpoint's own thresholds, even if its release was calibrated.

    def precision_of(self, name: str) -> str:
        target = find_target(self.target)
        precision = self.precision or (target.checked_precision if name in self.images else "fp32")
        if precision not in target.precisions:
            raise InputError(f"--target {self.target} takes --precision {' or '.join(target.precisions)}")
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
    precisions = {name: options.precision_of(check_name(name)) for name in checkpoints}
    if strangers := options.images.keys() - checkpoints.keys():
        raise InputError(f"--images names {strangers.pop()!r}, and the models are: {', '.join(checkpoints)}")
    samples = {name: acceptance.choose(options.images[name]) for name in options.images}
    if manifest.is_vacant(repository):
        with manifest.staged(repository, "repository") as folder:
            manifest.write(folder, "repository", {})
    with releases.changing(repository) as staging:
        steps = []
        for name, checkpoint in checkpoints.items():
            decide = _build(name, checkpoint, options, repository, staging)
            if precisions[name] != "fp32":
                lowering.lower(decide, precisions[name], samples[name])
            steps.append(decide)
        documents = [manifest.read(step, "release") for step in steps]
        releases.install(steps, repository, wait)
        deployment.write(repository)
    return documents


def _build(name: str, checkpoint: Checkpoint, options: Options, repository: Path, staging: Path) -> Path:
    """Write an FP32 release into `staging`, check it against PyTorch on the CPU, and return its decide step."""
    target = find_target(options.target)
    settings, origin = calibrations.starting_point(name, checkpoint, repository, options.reset_calibration)
    graphs = checkpoint.graphs()
    if target.batch == 1:  # With no stacks of tiles, there is nothing to pick from.
        graphs.pop("pick", None)
    document = {
        "task": checkpoint.manifest["task"],
        "model": name,
        "release": releases.new_id(),
        "target": options.target,
        "precision": "fp32",
        "made_by": {package: version(package) for package in ("looktwice", "torch", "onnx")},
        "graphs": {graph_name: graph.outputs for graph_name, graph in graphs.items()},
        "profiles": {graph_name: graph.profile for graph_name, graph in graphs.items() if graph.profile},
        "settings": asdict(_with_batch(settings, target.batch)),
        "training": checkpoint.manifest["training"],
        **origin,
    }
    decide = staging / step_name(name, document["release"], DECIDE)
    for graph_name, file in graph_files(decide, document).items():
        _write_graph(graphs[graph_name], file, target)
    decide_step.write(decide, document["task"])
    manifest.write(decide, "release", document)

    parity.write_reference(decide, make_decider(document, TorchRunner(graphs, "cpu")))
    document["parity"] = parity.check(decide, open_release(decide, CPU))
    manifest.write(decide, "release", document)
    return decide


def _with_batch(settings: Settings, batch: int) -> Settings:
    if not isinstance(settings, ClassifierSettings):
        return replace(settings, tiles_at_once=batch)
    return replace(settings, at_once=BATCH if settings.preprocessing.size <= SMALL_PICTURE else batch)


def _write_graph(graph: Graph, file: Path, target: Target) -> None:
    """The ONNX file, and the config of the Triton model that runs it."""
    model = tracing.trace(graph, fuse=target.backend == "onnxruntime")
    file.parent.mkdir(parents=True)
    tracing.save(model, file)
    config = configs.graph_config(
        inputs=tracing.tensors(model.graph.input),
        outputs=tracing.tensors(model.graph.output),
        examples={tensor: example.shape for tensor, (example, _) in graph.inputs.items()},
        target=target,
    )
    configs.write(file.parents[1], config)
