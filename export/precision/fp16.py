"""FP16 for a backbone's products. Heads, banks, norms and softmax stay in FP32."""

import warnings

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from ..tracing import BACKBONE

# The residual stream stays in FP32 too, since that is where transformers overflow.
ARITHMETIC = {"MatMul", "Gemm", "Conv", "MultiHeadAttention"}
HALF_OPERATORS = ARITHMETIC | {"Transpose", "Reshape"}


def halve(model: onnx.ModelProto) -> onnx.ModelProto:
    kept = [node.name for node in model.graph.node if not _is_halved(node)]
    with warnings.catch_warnings(action="ignore"):
        converted = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=kept))
    _drop_round_trips(converted.model.graph)
    converted.prune_graph()
    converted.topological_sort(is_deterministic=True)
    return converted.model


def emulate(halved: onnx.ModelProto) -> onnx.ModelProto:
    """An FP32 graph that rounds, and overflows, wherever `halved` holds a tensor in FP16.

    On a CPU, ONNX Runtime runs FP16 operators in FP32 and drops the casts between them, so `halved` itself would
    hide an overflow. Sums inside an operator stay in FP32, as they do on a GPU's tensor cores.
    """
    graph, nodes = halved.graph, []
    for original in graph.node:
        node = onnx.NodeProto.FromString(original.SerializeToString())
        if _casts_to(node, TensorProto.FLOAT16):
            nodes += _rounding(node.input[0], node.output[0])
        elif _is_halved(node) and node.op_type in ARITHMETIC:
            node.output[0] = f"{original.output[0]}.exact"
            nodes += [node, *_rounding(node.output[0], original.output[0])]
        else:
            nodes.append(node)
    weights = [
        numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
        if tensor.data_type == TensorProto.FLOAT16
        else tensor
        for tensor in graph.initializer
    ]
    emulated = helper.make_graph(nodes, graph.name, graph.input, graph.output, weights)
    return helper.make_model(emulated, ir_version=halved.ir_version, opset_imports=halved.opset_import)


def _rounding(source: str, result: str) -> list[onnx.NodeProto]:
    """FP32 to FP16 and back. A reshape to the same shape stands between the casts, so that they are not dropped."""
    half, shape, held = f"{result}.half", f"{result}.shape", f"{result}.held"
    return [
        helper.make_node("Cast", [source], [half], to=TensorProto.FLOAT16),
        helper.make_node("Shape", [source], [shape]),
        helper.make_node("Reshape", [half, shape], [held]),
        helper.make_node("Cast", [held], [result], to=TensorProto.FLOAT),
    ]


def _is_halved(node: onnx.NodeProto) -> bool:
    return node.name.startswith(BACKBONE) and node.op_type in HALF_OPERATORS


def _casts_to(node: onnx.NodeProto, kind: int) -> bool:
    return node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == kind


def _drop_round_trips(graph: onnx.GraphProto) -> None:
    """The converter joins even two FP32 nodes through FP16, which would round what was meant to be kept."""
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast" and "_cast" in node.name}
    source = {
        output: casts[node.input[0]].input[0]
        for output, node in casts.items()
        if _casts_to(node, TensorProto.FLOAT) and node.input[0] in casts
    }
    outputs = {value.name for value in graph.output}
    for node in graph.node:
        node.input[:] = [source.get(name, name) for name in node.input]
        if node.output[0] in outputs & source.keys():
            node.op_type, node.input[0] = "Identity", source[node.output[0]]
            del node.attribute[:]
