"""Run graphs with PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn


@dataclass(frozen=True)
class Graph:
    """A module and what export needs to know of it.

    `inputs` follows the order of `forward`: a name, then an example and its variable axes by name.
    """

    module: nn.Module
    inputs: Mapping[str, tuple[torch.Tensor, Mapping[int, str]]]
    outputs: tuple[str, ...]


class TorchRunner:
    """A `Run` over modules, in FP32."""

    def __init__(self, graphs: Mapping[str, Graph], device: torch.device | str | None = None) -> None:
        self.graphs, self.device = graphs, torch.device(device or best_device())
        for graph in graphs.values():
            graph.module.to(self.device).eval()

    @torch.no_grad()
    def __call__(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        chosen = self.graphs[graph]
        outputs = chosen.module(*(torch.tensor(inputs[name], device=self.device) for name in chosen.inputs))
        return {name: value.cpu().numpy() for name, value in zip(chosen.outputs, outputs, strict=True)}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulating it is slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
