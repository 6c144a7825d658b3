"""All of the GPU path that can be checked without a GPU, and then the rest where there is one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from looktwice.client import Embedded
from looktwice.core.errors import InputError
from looktwice.core.imaging import masks
from looktwice.core.runtime.cuda_runner import CudaRunner
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import open_release
from looktwice.dataset.synthetic import drawings
from looktwice.export import engines, parity, releases, tracing
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.enroll.landmarks import Landmarks

needs_cuda = pytest.mark.skipif(bool(CudaRunner.problem()), reason="needs a GPU and onnxruntime-gpu")
needs_tensorrt = pytest.mark.skipif("TRT_VERSION" not in os.environ, reason="needs a GPU and the serving image")


def test_graphs_keep_to_tensorrts_limits_and_name_no_path(exported, tmp_path):
    files = list(exported.glob("models/*/1/model.onnx"))
    graphs = [manifest.read(decide, "release")["graphs"] for decide in exported.glob("models/*.decide")]
    assert len(files) == sum(map(len, graphs)) >= 8
    # Only some products have landmarks.
    tracing.save(tracing.trace(Landmarks(432, 2, 3, 16).graph(), fuse=False), tmp_path / "landmarks.onnx")
    for file in (*files, tmp_path / "landmarks.onnx"):
        model = onnx.load(file)
        onnx.checker.check_model(model)
        assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (10, [("", 18)])
        types = {v.name: v.type.tensor_type.elem_type for v in (*model.graph.input, *model.graph.value_info)}
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            assert node.op_type not in ("NonZero", "Loop", "If", "Unique", "Det", "IsNaN")
            assert attributes.get("mode") != b"cubic"
            assert not attributes.get("antialias")
            assert node.op_type in ("Cast", "Shape") or onnx.TensorProto.UINT8 not in map(types.get, node.input)
            assert node.op_type != "TopK" or onnx.numpy_helper.to_array(stored[node.input[1]]) < 3840
            assert (
                node.op_type not in ("Softmax", "LayerNormalization") or types[node.input[0]] == onnx.TensorProto.FLOAT
            )
        assert str(Path(sys.prefix)).encode() not in file.read_bytes()


@pytest.mark.parametrize(("name", "graph"), [("classify", "classify"), ("plates", "encode")])
def test_fp16_was_accepted_on_the_users_images(exported, name, graph):
    decide = ensembles.current(exported, name)
    release, file = manifest.read(decide, "release"), decide.with_suffix(f".{graph}") / "1" / "model.onnx"
    assert release["precision"] == "fp16"
    checks = release["parity"]["own_images"].values()
    assert 0 < max(check["difference"] / check["limit"] for check in checks) < 0.5
    sizes = [(len(tensor.raw_data), tensor.data_type) for tensor in onnx.load(file).graph.initializer]
    assert sum(size for size, kind in sizes if kind == onnx.TensorProto.FLOAT16) > 0.8 * sum(size for size, _ in sizes)


def test_configs_put_graphs_on_the_gpu_and_warm_them_up_within_their_profiles(exported):
    for name in ensembles.names(exported):
        decide = ensembles.current(exported, name)
        release = manifest.read(decide, "release")
        for graph in release["graphs"]:
            config = ensembles.read_config(decide.with_suffix(f".{graph}"))
            assert config.instance_group[0].kind == ensembles.protobuf.ModelInstanceGroup.KIND_GPU
            assert config.parameters["cudnn_conv_algo_search"].string_value == "1"
            for tensor, (least, usual, largest) in release["profiles"].get(graph, {}).items():
                for shape in (usual, config.model_warmup[0].inputs[tensor].dims):
                    assert np.array_equal(np.clip(shape, least, largest), shape)
    with pytest.raises(InputError, match="has no GPU backend"), server.serve(exported):
        pass


def test_stacked_tiles_answer_as_single_ones(exported, embedded, monkeypatch):
    monkeypatch.setenv("LOOKTWICE_DEVICE", "cpu")
    query = np.tile(drawings.plate(np.random.default_rng(3), "scratch", (168, 168))[0], (1, 4, 1))
    stacked, single = (runner.inspect(query, model="plates").findings[0] for runner in (Embedded(exported), embedded))
    assert stacked.confidence == pytest.approx(single.confidence, abs=0.01)
    assert masks.iou(stacked.mask, single.mask) > 0.9


def test_the_classifiers_attention_is_fused_for_onnx_runtime(tiny_original):
    operators = [node.op_type for node in onnx.load(next(tiny_original.glob("models/*/1/model.onnx"))).graph.node]
    assert (operators.count("MultiHeadAttention"), operators.count("Softmax")) == (1, 0)


def test_new_defects_keep_the_name_of_the_engine(released, tmp_path):
    checkpoint, names = Checkpoint.load(released(1) / "enrolled"), []
    for _ in range(2):
        checkpoint.network.probe.bank.mul_(0.99)
        graph = checkpoint.graphs()["encode"]
        tracing.save(tracing.trace(graph, fuse=False), tmp_path / "model.onnx")
        names.append(engines.plan_name(tmp_path / "model.onnx", graph.profile, "a GPU"))
    assert names[0] == names[1]


def test_a_plan_takes_over_in_a_clone_and_leaves_the_original(tiny, tmp_path):
    (tmp_path / "built.plan").write_bytes(b"an engine")
    original = ensembles.current(tiny, "classify")
    with releases.changing(tiny) as staging:
        step = releases.clone(original, staging)[0].with_suffix(".classify")
        engines.use_plan(step, tmp_path / "built.plan")
        assert (ensembles.read_config(step).platform, (step / "1" / "model.plan").read_bytes()) == (
            "tensorrt_plan",
            b"an engine",
        )
    assert ensembles.read_config(original.with_suffix(".classify")).backend == "onnxruntime"


def test_the_engine_builder_that_the_repository_carries_needs_no_torch(exported):
    code = "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'scipy', 'jinja2', 'transformers'])); "
    code += "import looktwice.cli.main, looktwice.export.engines as module; print(module.__file__)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=exported / "deploy", text=True)
    assert found.startswith(str(exported))


@needs_cuda
@pytest.mark.parametrize("name", ["classify", "plates"])
def test_embedded_passes_parity_on_cuda(exported, name):
    decider = open_release(decide := ensembles.current(exported, name))
    assert isinstance(decider.run, CudaRunner)
    parity.check(decide, decider)


@needs_tensorrt
def test_engines_build_pass_parity_and_are_reused(exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    assert [release["engines"]["reused"] for release in engines.build(copy)] == [[], []]
    assert [release["engines"]["reused"] for release in engines.build(copy)] == [["classify"], ["encode"]]
