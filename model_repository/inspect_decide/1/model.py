"""Inspect each request: forward pass, reverse pass and gate."""

import sys
from pathlib import Path
from typing import Any

# The release's own copy of looktwice must win over an installed one, and the folder must not change.
sys.path.insert(0, str(Path(__file__).parent))
sys.dont_write_bytecode = True

from looktwice.core import wire
from looktwice.model_repository import adapter


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.inspector = adapter.open_decider(Path(__file__).parents[1])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [adapter.respond(adapter.attempt(self._inspect, request)) for request in requests]

    def _inspect(self, request: Any) -> wire.Tensors:
        tensors = adapter.read(request)
        return wire.write_inspection(self.inspector.inspect(wire.read_image(tensors), wire.read_search(tensors)))
