"""FP16 for a backbone's products. Heads, banks, norms and softmax stay in FP32."""

import warnings

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from ..tracing import BACKBONE

# The residual stream stays in FP32 too, since that is where transformers overflow.
HALF_OPERATORS = {"MatMul", "Gemm", "Conv", "MultiHeadAttention", "Transpose", "Reshape"}


def halve(model: onnx.ModelProto) -> onnx.ModelProto:
    halved = {
        node.name for node in model.graph.node if node.name.startswith(BACKBONE) and node.op_type in HALF_OPERATORS
    }
    kept = [node.name for node in model.graph.node if node.name not in halved]
    with warnings.catch_warnings(action="ignore"):
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=kept))
    _drop_round_trips(converted.model.graph)
    converted.prune_graph()
    converted.topological_sort(is_deterministic=True)
    return converted.model


def _drop_round_trips(graph: onnx.GraphProto) -> None:
    """The converter joins even two FP32 nodes through FP16, which would round what was meant to be kept."""
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and "_cast" in node.name}
    source = {
        output: casts[node.input[0]].input[0]
        for output, node in casts.items()
        if node.attribute[0].i == onnx.TensorProto.FLOAT and node.input[0] in casts
    }
    outputs = {value.name for value in graph.output}
    for node in graph.node:
        node.input[:] = [source.get(name, name) for name in node.input]
        if node.output[0] in outputs & source.keys():
            node.op_type, node.input[0] = "Identity", source[node.output[0]]
            del node.attribute[:]
