"""Decode each request, then classify the readable ones together."""

import sys
from pathlib import Path
from typing import Any

# The release's own copy of looktwice must win over an installed one, and the folder must not change.
sys.path.insert(0, str(Path(__file__).parent))
sys.dont_write_bytecode = True

from looktwice.core import wire
from looktwice.core.errors import LooktwiceError
from looktwice.model_repository import adapter


class TritonPythonModel(adapter.Step):
    folder = Path(__file__).parents[1]

    def execute(self, requests: list[Any]) -> list[Any]:
        outcomes: list[Any] = [adapter.attempt(self._prepare, request) for request in requests]
        readable = [index for index, item in enumerate(outcomes) if not isinstance(item, LooktwiceError)]
        pictures, forced = ([outcomes[index][part] for index in readable] for part in (0, 1))
        answers = adapter.attempt(self.decider.classify, pictures, forced)
        for position, index in enumerate(readable):
            if isinstance(answers, LooktwiceError):
                outcomes[index] = answers
                continue
            outcomes[index] = wire.write_classification(answers[position])
            if adapter.counts(requests[index]):
                self.metrics.classified(answers[position])
        return [self.respond(*pair) for pair in zip(requests, outcomes, strict=True)]

    def _prepare(self, request: Any) -> tuple[Any, bool]:
        tensors = adapter.read(request)
        return self.decider.prepare(wire.read_image(tensors)), wire.read_both_passes(tensors)
