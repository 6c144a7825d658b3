"""Engines are compiled here with no GPU: see compile_engines.py."""

import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from looktwice.core.errors import LooktwiceError, ModelError
from looktwice.core.runtime.machine import Machine, check_engines, this_machine
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import read_settings
from looktwice.export import engines
from looktwice.export.exporter import Options, export
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.dinov.config import PRESETS
from looktwice.train.dinov.network import Dinov, load_swin
from looktwice.train.matcher.default import default_checkpoint

needs_compiler = pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="needs tensorrt-rtx")
GPUS = ("SM80", "SM89")
MACHINE = Machine(gpu="NVIDIA L4", tensorrt="11.3.0.1", tf32_override="0")
OTHER_MACHINES = [
    replace(MACHINE, gpu="NVIDIA A100"),
    replace(MACHINE, tensorrt="11.4.0.1"),
    replace(MACHINE, tf32_override=None),
]


def compile_engines(mode, repository, *gpus):
    """Returns each graph, precision and GPU that it says it built."""
    command = [sys.executable, Path(__file__).with_name("compile_engines.py"), mode, repository, *gpus]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return {tuple(line.split()[1:]) for line in result.stdout.splitlines() if line.startswith("built ")}


@needs_compiler
def test_every_fp32_engine_builds_from_the_default_backbones(demo, tmp_path):
    plant = default_checkpoint()
    plant.network.trained = Dinov(load_swin(PRESETS["small"].backbone), PRESETS["small"].shape).eval()
    settings = read_settings(plant.manifest)
    plant.manifest["settings"] = asdict(replace(settings, trained_gates=settings.gates))
    export({"classify": Checkpoint.load(demo / "checkpoint"), "plant": plant}, tmp_path / "out", Options("tensorrt"))
    expected = itertools.product(["classify", "encode", "propose"], ["fp32"], GPUS)
    assert compile_engines("plans", tmp_path / "out", *GPUS) == set(expected)


@needs_compiler
def test_every_fp16_engine_builds_from_the_default_backbones(exported):
    """A trained segmenter's graph is FP32 in every release."""
    assert compile_engines("plans", exported, *GPUS) == set(itertools.product(["classify", "encode"], ["fp16"], GPUS))


@needs_compiler
def test_a_graph_that_cannot_build_is_an_error(tiny):
    file = next(tiny.glob("models/*/1/model.onnx"))
    model = onnx.load(file)
    next(node for node in model.graph.node if node.op_type == "Sqrt").op_type = "NoSuchOperator"
    onnx.save(model, file)
    with pytest.raises(AssertionError, match=r"TensorRT cannot build classify\..*\.classify"):
        compile_engines("plans", tiny, "SM89")


@needs_compiler
def test_real_images_become_a_classifier_and_a_product_with_engines(called, shared, tmp_path):
    fit = shared("defects") / "fit"
    for folder in (fit / "steel" / "images").iterdir():
        (tmp_path / "steel" / folder.name).mkdir(parents=True)
        for image in sorted(folder.iterdir())[:5]:
            shutil.copy(image, tmp_path / "steel" / folder.name)
    for defect, count in (("good", 8), ("blowhole", 3)):
        for image in sorted((fit / "magnetic_tile" / "images" / defect).iterdir())[:count]:
            mask = fit / "magnetic_tile" / "masks" / defect / f"{image.stem}.png"
            for kind, file in (("images", image), ("masks", mask)):
                if file.exists():
                    (tmp_path / "tiles" / kind / defect).mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, tmp_path / "tiles" / kind / defect)
    called("train", "classifier", tmp_path / "steel", "--out", tmp_path / "classifier", "--prompted-share", 0)
    called("enroll", tmp_path / "tiles", "--out", tmp_path / "product")
    repository = tmp_path / "gpu repository"
    models = [f"steel={tmp_path / 'classifier'}", f"tiles={tmp_path / 'product'}"]
    images = [f"--images={name}={tmp_path / name}" for name in ("steel", "tiles")]
    called("export", *models, *images, "--out", repository, "--target", "tensorrt")
    compile_engines("release", repository, "SM89")

    for name, graph in (("steel", "classify"), ("tiles", "encode")):
        decide = ensembles.current(repository, name)
        release, step = manifest.read(decide, "release"), decide.with_suffix(f".{graph}")
        assert (release["precision"], release["engines"]["machine"][:4]) == ("fp16", "SM89")
        assert ensembles.read_config(step).backend == "tensorrt"
        assert (step / engines.PLAN).stat().st_size > 30e6


@pytest.fixture
def serving_image(tmp_path, monkeypatch):
    """The variables and the nvidia-smi of `MACHINE`."""
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {MACHINE.gpu}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TRT_VERSION", MACHINE.tensorrt)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", MACHINE.tf32_override)


@pytest.mark.parametrize("other", OTHER_MACHINES, ids=str)
def test_an_engine_is_neither_reused_nor_loaded_on_another_machine(serving_image, other):
    assert this_machine() == MACHINE
    assert engines.plan_name(Path(__file__), {}, MACHINE) != engines.plan_name(Path(__file__), {}, other)
    check_engines({"model": "plates", "engines": {"machine": str(MACHINE)}})
    with pytest.raises(ModelError, match=f"built for {other}, and this server has {MACHINE}"):
        check_engines({"model": "plates", "engines": {"machine": str(other)}})


def test_engines_are_built_only_in_the_serving_image_by_its_own_tensorrt(serving_image, tiny, monkeypatch):
    decide = ensembles.current(tiny, "classify")
    manifest.write(decide, "release", manifest.read(decide, "release") | {"target": "tensorrt"})
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="11.4.0.1"))
    with pytest.raises(LooktwiceError, match=r"Python has TensorRT 11\.4\.0\.1, and Triton has 11\.3\.0\.1"):
        engines.build(tiny)
    monkeypatch.delenv("TRT_VERSION")
    with pytest.raises(LooktwiceError, match=r"only in the serving image.* docker compose"):
        engines.build(tiny)
    assert ensembles.current(tiny, "classify") == decide
