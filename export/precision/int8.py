"""Static INT8 for a backbone's linear layers. The scales are fixed at export, so no answer depends on its batch.

Transformers have a few huge channels, which ruin the plain config of ONNX Runtime's quantiser. Each channel is
therefore first scaled against its weights (SmoothQuant, Xiao et al., 2023).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ..tracing import BACKBONE, RUNTIME_DOMAIN

WEIGHT_LEVELS = 63  # With more, a CPU that lacks VNNI overflows, and would answer otherwise than the one that checked.
BALANCES = (0.3, 0.4, 0.5, 0.6, 0.7)
LARGEST_ERROR = 0.03  # A layer that would be off by more of its output stays in FP32.
ROWS = 48  # Kept from each feed, to measure that error.

Feeds = Iterable[Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Layer:
    """rows @ weights is about (quantised(rows x `balance`) - `zero`) @ `levels` x `step` x `steps`."""

    balance: np.ndarray
    step: np.ndarray
    zero: np.ndarray
    levels: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, extremes: np.ndarray, weights: np.ndarray, power: float) -> "Layer":
        reach = np.abs(extremes).max(axis=0)
        balance = np.abs(weights).max(axis=1).clip(1e-6) ** (1 - power) / reach.clip(1e-3 * reach.max() + 1e-9) ** power
        low, high, weights = (
            min(0, (extremes * balance).min()),
            max(1e-9, (extremes * balance).max()),
            weights / balance[:, None],
        )
        step, steps = np.array((high - low) / 255, np.float32), np.abs(weights).max(axis=0).clip(1e-12) / WEIGHT_LEVELS
        zero = np.array(np.round(-low / step), np.uint8)
        return cls(
            balance.astype(np.float32), step, zero, (weights / steps).round().astype(np.int8), steps.astype(np.float32)
        )

    def error(self, rows: np.ndarray, exact: np.ndarray) -> float:
        rounded = (rows * self.balance / self.step).round() @ self.levels.astype(np.float32) * self.step * self.steps
        return float(np.mean(np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1).clip(1e-9)))


def quantise(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """`feeds` are inputs from the user's own images."""
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    linear = [
        node
        for node in graph.node
        if node.op_type == "MatMul" and node.name.startswith(BACKBONE) and node.input[1] in stored
    ]
    seen, nodes = _watch(model, sorted({node.input[0] for node in linear}), feeds), []
    for node in graph.node:
        nodes.append(node)
        if node in linear:
            (extremes, rows), weights = seen[node.input[0]], numpy_helper.to_array(stored[node.input[1]])
            tried, exact = [Layer.of(extremes, weights, power) for power in BALANCES], rows @ weights
            error, best = min((layer.error(rows, exact), index) for index, layer in enumerate(tried))
            if error <= LARGEST_ERROR:
                nodes[-1:] = _nodes(node, tried[best], graph)
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model


def _watch(model: onnx.ModelProto, names: list[str], feeds: Feeds) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each of these tensors, every channel's extremes, and some of its rows."""
    if not names:
        return {}
    watched = onnx.ModelProto.FromString(model.SerializeToString())
    watched.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = onnxruntime.InferenceSession(watched.SerializeToString(), providers=["CPUExecutionProvider"])
    extremes, rows, generator = {name: [] for name in names}, {name: [] for name in names}, np.random.default_rng(0)
    for feed in feeds:
        for name, values in zip(names, session.run(names, dict(feed)), strict=True):
            flat = np.reshape(values, (-1, np.shape(values)[-1]))  # pyright: ignore
            extremes[name] += [flat.min(axis=0), flat.max(axis=0)]
            rows[name] += [flat[:1], generator.choice(flat, ROWS)]
    return {name: (np.stack(extremes[name]), np.concatenate(rows[name])) for name in names}


def _nodes(node: onnx.NodeProto, layer: Layer, graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    name = {part: f"{node.name}.{part}" for part in (*vars(layer), "balanced", "quantised")}
    graph.initializer.extend(numpy_helper.from_array(values, name[part]) for part, values in vars(layer).items())
    operands = [name[part] for part in ("quantised", "levels", "step", "steps", "zero")]
    return [
        helper.make_node("Mul", [node.input[0], name["balance"]], [name["balanced"]]),
        helper.make_node("QuantizeLinear", [name["balanced"], name["step"], name["zero"]], [name["quantised"]]),
        helper.make_node("MatMulIntegerToFloat", operands, list(node.output), node.name, domain=RUNTIME_DOMAIN),
    ]
