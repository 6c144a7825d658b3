"""One PyTorch graph to one ONNX file."""

import logging
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch

from ..train.runner import Graph

# What NVIDIA's container and TensorRT read. The onnx package's own defaults are too new for them.
OPSET = 18
IR_VERSION = 10


def trace(graph: Graph, path: Path) -> onnx.GraphProto:
    """Write `graph` to `path`, with its constants folded, and return what was written."""
    for noisy in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        program = torch.onnx.export(
            graph.module.cpu().eval(),
            tuple(example for example, _ in graph.inputs.values()),
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=tuple(dict(axes) for _, axes in graph.inputs.values()),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        # The basic level uses standard operators only. It folds DINOv2's cubic resize of its position
        # table, which TensorRT could not run.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        options.log_severity_level = 3
        onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options, ["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    model.ir_version = IR_VERSION
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the exporting machine's paths.
    onnx.save(model, path)
    return model.graph
