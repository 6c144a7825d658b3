import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from looktwice.client import Client, Embedded, ModelError
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import graph_files, open_release
from looktwice.dataset.classes import find_classes
from looktwice.export.exporter import Options, export
from looktwice.export.precision import acceptance, int8
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.config import ClassifierConfig
from looktwice.train.classifier.training import train_classifier


@pytest.fixture(scope="module")
def quantised(tiny_checkpoint, parts, tmp_path_factory):
    """A repository with a small `transformer` and a small `resnet`, both in INT8."""
    folder = tmp_path_factory.mktemp("int8")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder / "resnet")
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder / "resnet")
    checkpoints = {
        "transformer": Checkpoint.load(tiny_checkpoint),
        "resnet": train_classifier(find_classes(parts), ClassifierConfig(str(folder / "resnet"), share=0), {}),
    }
    export(checkpoints, folder / "repository", Options("cpu", "int8", dict.fromkeys(checkpoints, parts)))
    return folder / "repository"


def release_and_graph(repository, name):
    decide = ensembles.current(repository, name)
    release = manifest.read(decide, "release")
    return release, graph_files(decide, release)["classify"]


def test_served_int8_is_as_close_to_fp32_as_export_said_whatever_the_batch(quantised, tiny, parts):
    paths = acceptance.choose(parts).paths
    with server.serve(quantised) as running, Client(running.url, model="transformer", in_flight=16) as client:
        together = [answer.score for answer in client.classify_many(paths, both_passes=True)]
    with Embedded(quantised, "transformer") as reduced, Embedded(tiny) as full:
        alone = [reduced.classify(path, both_passes=True).score for path in paths]
        exact = [full.classify(path, both_passes=True).score for path in paths]
    assert together == pytest.approx(alone, abs=1e-3)

    # Eight bits put about 2% of noise on each layer, so no small bound holds for every image. What must hold exactly
    # is that the server is as far from FP32 as the export measured, and accepted.
    release, _ = release_and_graph(quantised, "transformer")
    floor = release["settings"]["threshold"] - 2
    difference = np.sqrt(np.mean((np.maximum(together, floor) - np.maximum(exact, floor)) ** 2))
    assert difference == pytest.approx(release["parity"]["own_images"]["scores"]["difference"], abs=1e-3)
    assert 0 < difference <= acceptance.SCORE_TOLERANCE


@pytest.mark.parametrize(("name", "operator"), [("transformer", "MatMulIntegerToFloat"), ("resnet", "QLinearConv")])
def test_most_of_the_backbone_really_runs_in_int8(quantised, name, operator, tmp_path):
    release, graph = release_and_graph(quantised, name)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as it runs.onnx")
    onnxruntime.InferenceSession(graph, options)
    assert sum(node.op_type == operator for node in onnx.load(options.optimized_model_filepath).graph.node) >= 2
    assert 0.5 <= release["int8_share"] <= 1


@pytest.mark.skipif(not shutil.which("qemu-x86_64") or platform.machine() != "x86_64", reason="needs QEMU on x86-64")
@pytest.mark.parametrize("name", ["transformer", "resnet"])
def test_a_cpu_with_avx2_and_no_vnni_gives_the_same_answers(quantised, parts, name, tmp_path):
    """Its kernels saturate if the weights use all eight bits: these logits then move by up to 0.5."""
    classifier = open_release(ensembles.current(quantised, name))
    pixels = np.stack([classifier.prepare(path) for path in sorted(parts.glob("*/*"))[::4]])
    inputs = {"pixels": pixels, "prompt": np.zeros(len(pixels), np.int32)}
    np.savez(tmp_path / "inputs.npz", **inputs)
    code = "import sys, numpy, onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1]); "
    code += "numpy.save('logits.npy', session.run(['logits'], dict(numpy.load('inputs.npz')))[0])"
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", code, release_and_graph(quantised, name)[1]]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert np.load(tmp_path / "logits.npy") == pytest.approx(classifier.run("classify", inputs)["logits"], abs=0.01)


@pytest.mark.parametrize(
    ("levels", "largest_error", "refusal"),
    [(1, 99, "answers your images differently in int8"), (63, 0, "under 50% of the weights in the backbone")],
)
def test_int8_is_refused_if_it_changes_the_answers_or_would_be_a_name_only(
    tiny_checkpoint, parts, tiny, monkeypatch, levels, largest_error, refusal
):
    monkeypatch.setattr(int8, "WEIGHT_LEVELS", levels)
    monkeypatch.setattr(int8, "LARGEST_ERROR", largest_error)
    before = ensembles.current(tiny, "classify")
    with pytest.raises(ModelError, match=refusal):
        export({"classify": Checkpoint.load(tiny_checkpoint)}, tiny, Options("cpu", "int8", {"classify": parts}))
    assert ensembles.current(tiny, "classify") == before
