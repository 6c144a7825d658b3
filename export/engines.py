"""Build TensorRT engines in the serving image, and serve them as a new release. Nothing here needs PyTorch."""

import hashlib
import json
import shutil
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, LooktwiceError, ModelError
from ..core.runtime.graphs import Run
from ..core.runtime.machine import BUILD_COMMAND, Machine, this_machine
from ..core.runtime.targets import CPU, find_target
from ..core.store import ensembles, manifest
from ..core.store.repository import GRAPH_FILE, make_decider, open_release, step_name
from . import configs, parity, releases

FOLDER = "engines"
PLAN = "1/model.plan"
TIMED_CALLS = 30

Profile = Mapping[str, Any]  # For each input: its least, usual and largest shape.


def build(repository: Path, wait: releases.WaitUntilReady | None = None) -> list[manifest.Manifest]:
    """For every model that was exported for TensorRT. Only the backbones become engines: the rest is small."""
    manifest.read(repository, "repository")
    with releases.changing(repository) as staging:
        steps = [ensembles.current(repository, name) for name in ensembles.names(repository)]
        steps = [step for step in steps if find_target(manifest.read(step, "release")["target"]).engines]
        if not steps:
            raise InputError(f"no model of {repository} is for TensorRT: export with --target tensorrt")
        machine = this_machine()
        _check_builder(machine)
        built = [_release_with_engines(step, staging, repository / FOLDER, machine) for step in steps]
        documents = [manifest.read(step, "release") for step in built]
        releases.install(built, repository, wait)
    return documents


def plan_name(graph_file: Path, profile: Profile, machine: Machine) -> str:
    """By content, so that a release which changes only defects or thresholds finds its engines built."""
    with graph_file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([profile, str(machine)]).encode())
    return f"{digest.hexdigest()[:24]}.plan"


def use_plan(step: Path, plan: Path) -> None:
    """Have Triton run a graph's step from `plan`. The ONNX file stays, for `Embedded` and the next build."""
    (step / PLAN).unlink(missing_ok=True)
    shutil.copyfile(plan, step / PLAN)  # A hard link would change the ctime of a live plan, and Triton would reload it.
    config = ensembles.read_config(step)
    configs.use_tensorrt(config)
    configs.write(step, config)


def build_plan(graph_file: Path, shapes: Profile, timings: Path | None = None) -> bytes:
    """Compile one graph. `timings` caches what the builder measures.

    The network is strongly typed, so the precision is the ONNX graph's own: TensorRT 11 has no flags for it.
    """
    trt: Any = import_module("polygraphy.backend.trt")
    profile = trt.Profile()
    for name, (least, usual, largest) in shapes.items():
        profile.add(name, least, usual, largest)
    known_timings = str(timings) if timings and timings.exists() else None
    config = trt.CreateConfig(profiles=[profile], load_timing_cache=known_timings)
    network = trt.NetworkFromOnnxPath(str(graph_file), strongly_typed=True)
    try:
        return bytes(trt.EngineBytesFromNetwork(network, config, save_timing_cache=timings and str(timings))())
    except import_module("polygraphy.exception").PolygraphyException as error:
        raise ModelError(f"TensorRT cannot build {graph_file.parents[1].name}: its log is above") from error


def _check_builder(machine: Machine) -> None:
    """The Python package brings its own copy of TensorRT, and an engine loads only in the version that built it."""
    builder = import_module("tensorrt").__version__
    if builder.split(".post")[0] != machine.tensorrt:
        raise LooktwiceError(
            f"Python has TensorRT {builder}, and Triton has {machine.tensorrt}, which could not load its engines. "
            f"Build the image from deploy/Dockerfile again, and run: {BUILD_COMMAND}"
        )


def _release_with_engines(old: Path, staging: Path, cache: Path, machine: Machine) -> Path:
    decide, document = releases.clone(old, staging)
    cache.mkdir(exist_ok=True)
    timings = cache / f"{hashlib.sha256(str(machine).encode()).hexdigest()[:12]}.timings"
    plans, reused = {}, []
    for graph, profile in document["profiles"].items():
        step = staging / step_name(document["model"], document["release"], graph)
        plans[graph] = cache / plan_name(step / GRAPH_FILE, profile, machine)
        if plans[graph].exists():
            reused.append(graph)
        else:
            manifest.replace_file(plans[graph], build_plan(step / GRAPH_FILE, profile, timings))
        use_plan(step, plans[graph])
    with _running(plans, otherwise=open_release(decide, CPU).run) as run:
        checked = parity.check(decide, make_decider(document, run))
        latencies = {graph: _milliseconds(run, graph, profile) for graph, profile in document["profiles"].items()}
    engines = {"machine": str(machine), "reused": reused, "milliseconds": latencies, "parity": checked}
    manifest.write(decide, "release", document | {"engines": engines})
    return decide


@contextmanager
def _running(plans: Mapping[str, Path], otherwise: Run) -> Iterator[Run]:
    trt: Any = import_module("polygraphy.backend.trt")
    with ExitStack() as stack:
        runners = {
            graph: stack.enter_context(trt.TrtRunner(trt.EngineFromBytes(plan.read_bytes())))
            for graph, plan in plans.items()
        }

        def run(graph: str, inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
            if graph not in runners:
                return otherwise(graph, inputs)
            # Copies, since the runner writes its next outputs over these.
            return {name: values.copy() for name, values in runners[graph].infer(dict(inputs)).items()}

        yield run


def _milliseconds(run: Run, graph: str, profile: Profile) -> float:
    """The median for one image of the usual size, with the copies to the GPU and back."""
    inputs = {
        name: np.zeros((1, *shapes[1][1:]), "uint8" if name == "pixels" else "int32")
        for name, shapes in profile.items()
    }
    times = []
    for _ in range(TIMED_CALLS):
        started = time.perf_counter()
        run(graph, inputs)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)
