"""The decide step of a speed peer: the paper's algorithm with no early exit and no cache. Triton runs it by path.

A stock peer calls plain ONNX graphs. An eager one runs PyTorch here, and encodes both images in each direction.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from looktwice.core import wire
from looktwice.core.classifier import BATCH
from looktwice.core.store import manifest, repository
from looktwice.model_repository import adapter
from looktwice.model_repository.callers import Answer
from looktwice.model_repository.lanes import Job


class TritonPythonModel(adapter.Step):
    folder = Path(__file__).parents[1]

    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        self.eager = json.loads((self.folder / "eager.json").read_bytes())
        if self.release["task"] == "classify":
            self.decider.settings = replace(self.decider.settings, at_once=BATCH)  # Its layout sets the batch.
        if self.eager:
            import torch

            from looktwice.train.checkpoint import Checkpoint
            from looktwice.train.common.torch_runner import TorchRunner

            torch.set_num_threads(self.eager["threads"])
            checkpoint = Checkpoint.load(Path(self.eager["checkpoint"]))
            for module in checkpoint.network.modules():
                module._forward_pre_hooks.clear()
            self.decider.run = TorchRunner(checkpoint.graphs())

    def batch(self) -> int:
        return json.loads((self.folder / "batch.json").read_bytes())

    def read(self, tensors: wire.Tensors) -> tuple[Any, int]:
        return tensors, 0

    def decide(self, jobs: Sequence[Job]) -> list[Answer]:
        if self.release["task"] == "classify":
            prepared = [self.decider.prepare(wire.read_image(job.task)) for job in jobs]
            classified = self.decider.classify(prepared, both_passes=True)
            answers = [wire.write_classification(replace(answer, prompted=None)) for answer in classified]
        else:
            answers = [self._inspect(job.task) for job in jobs]
        return [Answer(tensors, count=lambda: None) for tensors in answers]

    def _inspect(self, tensors: wire.Tensors) -> wire.Tensors:
        def run(graph: str, inputs: Any) -> Any:
            if self.eager and graph == "encode":
                self.decider.run(graph, inputs)
            return self.decider.run(graph, inputs)

        request = replace(wire.read_request(tensors), both_passes=True)
        uncached: Any = repository.make_decider(manifest.read(self.folder, "release"), run)
        return wire.write_inspection(uncached.inspect(wire.read_image(tensors), request), request)
