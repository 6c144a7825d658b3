"""Static INT8 for a backbone's linear layers. The scales are fixed at export, so no answer depends on its batch.

Transformers have a few huge channels, which ruin the plain config of ONNX Runtime's quantiser. Each channel is
therefore first scaled against its weights (SmoothQuant, Xiao et al., 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ..tracing import BACKBONE, RUNTIME_DOMAIN

# Without VNNI, a CPU adds pairs of products in 16 bits. 2 x 255 x 63 fits, so every CPU gives the same answers.
WEIGHT_LEVELS = 63
BALANCES = (0.3, 0.4, 0.5, 0.6, 0.7)
LARGEST_ERROR = 0.03  # A layer that would be off by more of its output stays in FP32.
ROWS = 48  # Kept from each feed, to measure that error.

Feeds = Sequence[Mapping[str, np.ndarray]]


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
        """`extremes` are [any, channels], and `power` is the share of each channel's range moved into the weights."""
        input_range = np.abs(extremes).max(axis=0)
        input_range = input_range.clip(1e-3 * input_range.max() + 1e-9)
        weight_range = np.abs(weights).max(axis=1).clip(1e-6)
        balance = weight_range ** (1 - power) / input_range**power

        low = min(0, (extremes * balance).min())
        high = max(1e-9, (extremes * balance).max())
        step = np.array((high - low) / 255, np.float32)

        balanced_weights = weights / balance[:, None]
        steps = np.abs(balanced_weights).max(axis=0).clip(1e-12) / WEIGHT_LEVELS
        return cls(
            balance=balance.astype(np.float32),
            step=step,
            zero=np.array(np.round(-low / step), np.uint8),
            levels=(balanced_weights / steps).round().astype(np.int8),
            steps=steps.astype(np.float32),
        )

    def error(self, rows: np.ndarray, exact: np.ndarray) -> float:
        """The mean relative error of the layer's outputs for these inputs."""
        rounded = (rows * self.balance / self.step).round() @ self.levels.astype(np.float32) * self.step * self.steps
        return float(np.mean(np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1).clip(1e-9)))


def quantise(model: onnx.ModelProto, feeds: Feeds, layers: Sequence[str]) -> onnx.ModelProto:
    """A copy of `model` with the linear layers named in `layers` quantised. `feeds` come from the user's own images."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    linear = {node.name: node.input[0] for node in graph.node if node.name in layers}
    seen = _watch(model, sorted(set(linear.values())), feeds)
    nodes = []
    for node in graph.node:
        layer = None
        if node.name in linear:
            layer = _best_layer(*seen[node.input[0]], weights=numpy_helper.to_array(stored[node.input[1]]))
        nodes += _nodes(node, layer, graph) if layer else [node]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model


def backbone_layers(model: onnx.ModelProto, operator: str) -> list[onnx.NodeProto]:
    """The backbone's nodes of one kind whose second input is a stored weight."""
    stored = {tensor.name for tensor in model.graph.initializer}
    nodes = (node for node in model.graph.node if node.name.startswith(BACKBONE))
    return [node for node in nodes if node.op_type == operator and node.input[1] in stored]


def _best_layer(extremes: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Layer | None:
    """None if even the best balance rounds too much."""
    exact = rows @ weights
    tried = [Layer.of(extremes, weights, power) for power in BALANCES]
    errors = [layer.error(rows, exact) for layer in tried]
    return tried[int(np.argmin(errors))] if min(errors) <= LARGEST_ERROR else None


def _watch(model: onnx.ModelProto, names: list[str], feeds: Feeds) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each of these tensors, every channel's extremes, and some of its rows."""
    if not names:
        return {}
    watched = onnx.ModelProto.FromString(model.SerializeToString())
    watched.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = onnxruntime.InferenceSession(watched.SerializeToString(), providers=["CPUExecutionProvider"])
    extremes = {name: [] for name in names}
    rows = {name: [] for name in names}
    generator = np.random.default_rng(0)
    for feed in feeds:
        for name, values in zip(names, session.run(names, dict(feed)), strict=True):
            flat = np.reshape(values, (-1, np.shape(values)[-1]))  # pyright: ignore
            extremes[name] += [flat.min(axis=0), flat.max(axis=0)]
            rows[name] += [flat[:1], generator.choice(flat, ROWS)]  # The first row is the class token.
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
