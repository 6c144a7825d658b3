"""One PyTorch graph to one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import onnxscript
import torch
import transformers
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention
from onnxscript.values import Op, Opset
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from ..core.store.scratch import scratch_folder
from ..train.common.torch_runner import Graph

# What NVIDIA's container and TensorRT read. The onnx package's own defaults are too new for them.
OPSET = 18
IR_VERSION = 10
RUNTIME_DOMAIN = "com.microsoft"
BACKBONE = "backbone/"  # Starts the name of each node of a pretrained backbone.

# transformers builds no mask for an attention function that is registered without a mask function.
UNMASKED = "looktwice_unmasked"
transformers.AttentionInterface.register(UNMASKED, sdpa_attention_forward)


def trace(graph: Graph, fuse: bool) -> onnx.ModelProto:
    """With its constants folded. `fuse` allows ONNX Runtime's own fused operators, which TensorRT lacks."""
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    aten: Any = torch.ops.aten
    fused = {aten.scaled_dot_product_attention.default: _fused_attention, aten.gelu.default: _fused_gelu}
    with warnings.catch_warnings(action="ignore"), _without_attention_masks(graph.module):
        program = torch.onnx.export(
            graph.module.cpu().eval(),
            tuple(example for example, _ in graph.inputs.values()),
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=graph.dynamic_shapes(),
            opset_version=OPSET,
            custom_translation_table=fused if fuse else None,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        if any(entry.key == "namespace" and "/backbone" in entry.value for entry in node.metadata_props):
            node.name = BACKBONE + node.name
        del node.metadata_props[:]  # Stack traces, with the exporting machine's paths.
    return _fold_constants(model)


@contextmanager
def _without_attention_masks(module: torch.nn.Module) -> Iterator[None]:
    """While tracing, transformers adds a mask that hides nothing. With it, TensorRT cannot build attention in FP16,
    and ONNX Runtime cannot fuse it. The parity check compares the result with the unchanged model.
    """
    found = (getattr(each, "config", None) for each in module.modules())
    configs: list[Any] = [config for config in found if getattr(config, "_attn_implementation", None) == "sdpa"]
    try:
        for config in configs:
            config._attn_implementation = UNMASKED
        yield
    finally:
        for config in configs:
            config._attn_implementation = "sdpa"


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """This folds DINOv2's cubic resize of its position table, which TensorRT could not run."""
    with scratch_folder() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # Standard operators.
        options.optimized_model_filepath = str(scratch / "folded.onnx")
        options.log_severity_level = 3
        unwanted = ["MatMulAddFusion"]  # Its Gemm nodes could not be quantised.
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=unwanted
        )
        return onnx.load(options.optimized_model_filepath)


def save(model: onnx.ModelProto, path: Path) -> None:
    model.ir_version = IR_VERSION
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    if any(node.domain for node in model.graph.node):
        model.opset_import.append(onnx.helper.make_opsetid(RUNTIME_DOMAIN, 1))
    # In one order, so that the same weights give the same file, and their engine is found again.
    model.graph.initializer.sort(key=lambda tensor: tensor.name)
    model.graph.value_info.sort(key=lambda value: value.name)
    path.unlink(missing_ok=True)
    onnx.save(model, path)


def tensors(values: Any) -> list[tuple[str, Any, list[int]]]:
    """The name, dtype and shape of a graph's inputs or outputs, with -1 for an axis that varies."""
    described = []
    for value in values:
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        described.append((value.name, dtype, [axis.dim_value or -1 for axis in kind.shape.dim]))
    return described


def _runtime_operator(name: str, *inputs: Any, **attributes: float) -> Any:
    """Call one of ONNX Runtime's own operators, which the onnx package does not know."""
    schema: Any = onnx.defs.OpSchema
    kinds = {int: schema.AttrType.INT, float: schema.AttrType.FLOAT}
    described = schema(
        name,
        RUNTIME_DOMAIN,
        1,
        inputs=[schema.FormalParameter(f"input_{index}", "T") for index in range(len(inputs))],
        outputs=[schema.FormalParameter("output", "T")],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[schema.Attribute(key, kinds[type(value)]) for key, value in attributes.items()],
    )
    return Op(Opset(RUNTIME_DOMAIN, 1), name, described)(*inputs, **attributes)


def _fused_gelu(self: Any, approximate: str = "none") -> Any:
    return _runtime_operator("Gelu" if approximate == "none" else "FastGelu", self)


def _fused_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """This operator never holds the whole attention matrix, which for a large tile outgrows the CPU's cache."""
    if attn_mask is not None or is_causal or enable_gqa or len(query.shape) != 4:
        return aten_scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    op: Any = onnxscript.opset18
    heads = query.shape[1]
    flat = [op.Reshape(op.Transpose(each, perm=[0, 2, 1, 3]), [0, 0, -1]) for each in (query, key, value)]
    fused = _runtime_operator("MultiHeadAttention", *flat, num_heads=heads, scale=scale or query.shape[3] ** -0.5)
    return op.Transpose(op.Reshape(fused, [0, 0, heads, -1]), perm=[0, 2, 1, 3])
