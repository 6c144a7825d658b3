"""Turn a staged FP32 release into one of lower precision, if that passes its check. All of it runs on the CPU."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx

from ...core.errors import ModelError
from ...core.runtime.graphs import Run
from ...core.runtime.onnx_runner import OnnxRunner
from ...core.store import manifest
from ...core.store.repository import graph_files, make_decider
from ...core.store.scratch import scratch_folder
from .. import parity, tracing
from . import acceptance, fp16, int8, int8_convolutions

BACKBONE_GRAPH = {"classify": "classify", "inspect": "encode"}  # By task. A trained segmenter stays in FP32.
# Rounding in a network's early layers does the most harm. These shares of them are kept in FP32, in turn.
EARLY_SHARES = (0.0, 0.25, 0.5, 0.75)
LEAST_INT8_SHARE = 0.5  # Of the backbone's weights. With less, INT8 would be a name only.


def lower(decide_step: Path, precision: str, samples: acceptance.Samples) -> None:
    """Replace the backbone's graph, the manifest and the reference answers. Raises if the precision is refused."""
    document = manifest.read(decide_step, "release") | {"precision": precision}
    files = graph_files(decide_step, document)
    full = OnnxRunner(files)
    to_precision = {"fp16": _to_fp16, "int8": _to_int8}[precision]
    accepted, reduced = to_precision(document, files, full, samples)
    manifest.write(decide_step, "release", accepted)
    parity.write_reference(decide_step, make_decider(accepted, reduced))


def _to_fp16(
    document: manifest.Manifest, files: dict[str, Path], full: Run, samples: acceptance.Samples
) -> tuple[manifest.Manifest, Run]:
    graph = BACKBONE_GRAPH[document["task"]]
    halved = fp16.halve(onnx.load(files[graph]))
    tracing.save(halved, files[graph])
    with scratch_folder() as scratch:
        tracing.save(fp16.emulate(halved), scratch / "emulated.onnx")
        reduced = OnnxRunner(files | {graph: scratch / "emulated.onnx"})
    return document | acceptance.accept(document, full, reduced, samples), reduced


def _to_int8(
    document: manifest.Manifest, files: dict[str, Path], full: Run, samples: acceptance.Samples
) -> tuple[manifest.Manifest, Run]:
    graph = BACKBONE_GRAPH[document["task"]]
    model = onnx.load(files[graph])
    feeds = acceptance.feeds(document, full, samples)[graph]
    weights = _count_weights(model, _convolutions(model) + int8.backbone_layers(model, "MatMul"))
    refusal = ModelError(
        f"under {LEAST_INT8_SHARE:.0%} of the weights in the backbone of {document['model']} can be held in int8. "
        "Export it with --precision fp32"
    )
    for candidate in _int8_candidates(model, feeds, weights):
        quantised = (tensor for tensor in candidate.graph.initializer if tensor.data_type == onnx.TensorProto.INT8)
        share = sum(math.prod(tensor.dims) for tensor in quantised if len(tensor.dims) > 1) / max(1, weights)
        if share < LEAST_INT8_SHARE:
            break
        tracing.save(candidate, files[graph])
        reduced = OnnxRunner(files)
        try:
            return document | acceptance.accept(document, full, reduced, samples) | {"int8_share": share}, reduced
        except ModelError as error:
            refusal = error
    raise refusal


def _int8_candidates(model: onnx.ModelProto, feeds: int8.Feeds, weights: int) -> Iterator[onnx.ModelProto]:
    """The fastest first. Of convolutions and linear layers, the kind that holds most of the weights is quantised."""
    layers, quantise = _convolutions(model), int8_convolutions.quantise
    if _count_weights(model, layers) <= weights / 2:
        layers, quantise = int8.backbone_layers(model, "MatMul"), int8.quantise
    for early in EARLY_SHARES:
        yield quantise(model, feeds, [node.name for node in layers[int(early * len(layers)) :]])


def _convolutions(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """All but the first, which reads the pixels and always stays in FP32."""
    return int8.backbone_layers(model, "Conv")[1:]


def _count_weights(model: onnx.ModelProto, layers: list[onnx.NodeProto]) -> int:
    names = {node.input[1] for node in layers}
    return sum(math.prod(tensor.dims) for tensor in model.graph.initializer if tensor.name in names)
