"""Run graphs with PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn


@dataclass(frozen=True)
class Graph:
    """A module and what export needs to know of it.

    `inputs` follows the order of `forward`: a name, then an example and its variable axes by name. A graph heavy
    enough for an engine of its own has a `profile`: each input's least, usual and largest shape.
    """

    module: nn.Module
    inputs: Mapping[str, tuple[torch.Tensor, Mapping[int, str]]]
    outputs: tuple[str, ...]
    profile: Mapping[str, Sequence[Sequence[int]]] | None = None

    def dynamic_shapes(self) -> tuple[Any, ...]:
        """As `torch.export` takes them. A `Method` has all its inputs in one argument."""
        shapes = tuple(dict(axes) for _, axes in self.inputs.values())
        return (shapes,) if isinstance(self.module, Method) else shapes


class Method(nn.Module):
    """One method of a network, as a module of its own."""

    def __init__(self, network: nn.Module, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return getattr(self.network, self.name)(*inputs)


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


def has_bfloat16(device: torch.device) -> bool:
    """In hardware, since emulating it is slower than FP32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
