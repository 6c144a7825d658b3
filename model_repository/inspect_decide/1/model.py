"""Inspect each request: forward pass, reverse pass and gate."""

import sys
from pathlib import Path
from typing import Any

# The release's own copy of looktwice must win over an installed one, and the folder must not change.
sys.path.insert(0, str(Path(__file__).parent))
sys.dont_write_bytecode = True

from looktwice.core import wire
from looktwice.model_repository import adapter


class TritonPythonModel(adapter.Step):
    folder = Path(__file__).parents[1]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.respond(call, adapter.attempt(self._inspect, call)) for call in requests]

    def _inspect(self, call: Any) -> wire.Tensors:
        tensors, prepared, product = adapter.read(call), self.decider.prepared, self.decider.settings.product
        image, request = wire.read_image(tensors), wire.read_request(tensors)
        answer = self.decider.inspect(image, request)
        if adapter.counts(call):
            self.metrics.inspected(answer, set(product.thresholds if product else ()))
            result = "hit" if self.decider.prepared == prepared else "miss"
            self.metrics.record("support_cache", request.has_examples, result=result)
        return wire.write_inspection(answer, request)
