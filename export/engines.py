"""Build TensorRT engines on the serving machine, and serve them as a new release. Nothing here needs PyTorch."""

import hashlib
import json
import statistics
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, LooktwiceError
from ..core.runtime.graphs import Run
from ..core.store import manifest
from ..core.store.repository import GRAPH_FILE, make_decider, open_release, step_name
from . import configs, parity, releases

FOLDER = "engines"
PLAN = "1/model.plan"

Profile = Mapping[str, Any]  # For each input: its least, usual and largest shape.


def build(repository: Path, wait: releases.WaitUntilReady | None = None) -> list[manifest.Manifest]:
    """For every model that was exported for TensorRT. Only the backbones become engines: the rest is small."""
    manifest.read(repository, "repository")
    with releases.changing(repository) as staging:
        steps = [releases.current(repository, name) for name in releases.names(repository)]
        steps = [step for step in steps if manifest.read(step, "release")["target"] == "tensorrt"]
        if not steps:
            raise InputError(f"no model of {repository} is for TensorRT: export with --target tensorrt")
        machine = describe_machine()
        built = [_release_with_engines(step, staging, repository / FOLDER, machine) for step in steps]
        documents = [manifest.read(step, "release") for step in built]
        releases.install(built, repository, wait)
    return documents


def describe_machine() -> str:
    """What an engine is tied to."""
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        gpu = subprocess.check_output(query, text=True, stderr=subprocess.STDOUT).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise LooktwiceError("building engines needs an NVIDIA GPU: run this on the serving machine") from error
    return f"{gpu}, TensorRT {import_module('tensorrt').__version__}"


def plan_name(graph_file: Path, profile: Profile, machine: str) -> str:
    """By content, so that a release which changes only defects or thresholds finds its engines built."""
    with graph_file.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([profile, machine]).encode())
    return f"{digest.hexdigest()[:24]}.plan"


def use_plan(step: Path, plan: Path) -> None:
    """Have Triton run a graph's step from `plan`. The ONNX file stays, for `Embedded` and the next build."""
    (step / PLAN).unlink(missing_ok=True)
    releases.link(plan, step / PLAN)
    config = configs.read(step)
    config.backend, config.platform = "tensorrt", "tensorrt_plan"
    configs.write(step, config)


def _release_with_engines(old: Path, staging: Path, cache: Path, machine: str) -> Path:
    decide, document = releases.clone(old, staging)
    plans, reused = {}, []
    for graph, profile in document["profiles"].items():
        step = staging / step_name(document["model"], document["release"], graph)
        plans[graph] = cache / plan_name(step / GRAPH_FILE, profile, machine)
        if plans[graph].exists():
            reused.append(graph)
        else:
            _build_plan(step / GRAPH_FILE, profile, plans[graph], machine)
        use_plan(step, plans[graph])
    with _running(plans, open_release(decide, "cpu").run) as run:
        checked = parity.check(decide, make_decider(document, run))
        latencies = {graph: _milliseconds(run, graph, profile) for graph, profile in document["profiles"].items()}
    engines = {"machine": machine, "reused": reused, "milliseconds": latencies, "parity": checked}
    manifest.write(decide, "release", document | {"engines": engines})
    return decide


def _build_plan(graph_file: Path, shapes: Profile, plan: Path, machine: str) -> None:
    """Strongly typed, so the precision is the ONNX graph's own: TensorRT 11 has no flags for it."""
    trt: Any = import_module("polygraphy.backend.trt")
    plan.parent.mkdir(exist_ok=True)
    timings, profile = plan.with_name(f"{hashlib.sha256(machine.encode()).hexdigest()[:12]}.timings"), trt.Profile()
    for name, (least, usual, largest) in shapes.items():
        profile.add(name, least, usual, largest)
    config = trt.CreateConfig(profiles=[profile], load_timing_cache=str(timings) if timings.exists() else None)
    network = trt.NetworkFromOnnxPath(str(graph_file), strongly_typed=True)
    manifest.replace_file(plan, bytes(trt.EngineBytesFromNetwork(network, config, save_timing_cache=str(timings))()))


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
    for _ in range(30):
        started = time.perf_counter()
        run(graph, inputs)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)
