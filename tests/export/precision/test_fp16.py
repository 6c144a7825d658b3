import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from looktwice.core.errors import ModelError
from looktwice.core.runtime.onnx_runner import OnnxRunner
from looktwice.export import tracing
from looktwice.export.exporter import Options, export
from looktwice.export.precision import fp16
from looktwice.train.checkpoint import Checkpoint


def test_the_emulation_rounds_and_overflows_as_half_precision_does(tmp_path):
    rng = np.random.default_rng(0)
    first, second = np.float32(rng.normal(0, 30, (2, 8)))
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"], f"{tracing.BACKBONE}first"),
        helper.make_node("MatMul", ["hidden", "second"], ["y"], f"{tracing.BACKBONE}second"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 8]) for name in "xy")
    weights = [numpy_helper.from_array(np.diag(first), "first"), numpy_helper.from_array(np.diag(second), "second")]
    model = helper.make_model(helper.make_graph(nodes, "two layers", [x], [y], weights))
    tracing.save(model, tmp_path / "model.onnx")
    tracing.save(fp16.emulate(fp16.halve(onnx.load(tmp_path / "model.onnx"))), tmp_path / "model.onnx")

    values = np.float32(rng.normal(0, 50, (100, 8)))
    with np.errstate(over="ignore"):
        expected = np.float16(values) * np.float16(first) * np.float16(second)
    assert 0 < np.isinf(expected).mean() < 0.5
    assert np.array_equal(OnnxRunner({"graph": tmp_path / "model.onnx"})("graph", {"x": values})["y"], expected)


@pytest.mark.parametrize("target", ["cuda", "tensorrt"])
def test_a_backbone_that_overflows_in_fp16_is_refused(tiny_checkpoint, parts, tmp_path, target):
    checkpoint = Checkpoint.load(tiny_checkpoint)
    attention = checkpoint.network.backbone.encoder.layer[0].attention
    with torch.no_grad():  # The same function in FP32, and every weight still fits FP16. The values do not.
        attention.v_proj.weight *= 2**19
        attention.o_proj.weight /= 2**19
    assert attention.v_proj.weight.abs().max() < 65504
    with pytest.raises(ModelError, match="differently in fp16: the model returned NaN or infinity"):
        export({"classify": checkpoint}, tmp_path / "out", Options(target, images={"classify": parts}))
