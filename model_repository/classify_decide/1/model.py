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


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.classifier = adapter.open_decider(Path(__file__).parents[1])

    def execute(self, requests: list[Any]) -> list[Any]:
        outcomes: list[Any] = [adapter.attempt(self._prepare, request) for request in requests]
        readable = [index for index, item in enumerate(outcomes) if not isinstance(item, LooktwiceError)]
        answers = adapter.attempt(self.classifier.classify, [outcomes[index] for index in readable])
        for position, index in enumerate(readable):
            failed = isinstance(answers, LooktwiceError)
            outcomes[index] = answers if failed else wire.write_classification(answers[position])
        return [adapter.respond(outcome) for outcome in outcomes]

    def _prepare(self, request: Any) -> Any:
        return self.classifier.prepare(wire.read_image(adapter.read(request)))
