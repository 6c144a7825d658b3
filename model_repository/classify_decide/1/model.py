"""Decode each request, then classify the readable ones together."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

# The release's own copy of looktwice must win over an installed one, and the folder must not change.
sys.path.insert(0, str(Path(__file__).parent))
sys.dont_write_bytecode = True

from looktwice.core import wire
from looktwice.core.errors import LooktwiceError
from looktwice.model_repository import adapter
from looktwice.model_repository.callers import Answer, Outcome
from looktwice.model_repository.lanes import Job


class TritonPythonModel(adapter.Step):
    folder = Path(__file__).parents[1]

    def batch(self) -> int:
        return self.decider.settings.at_once

    def read(self, tensors: wire.Tensors) -> tuple[Any, int]:
        image = wire.read_image(tensors)
        return (image, wire.read_both_passes(tensors)), adapter.count_pixels([image])

    def decide(self, jobs: Sequence[Job]) -> list[Outcome]:
        images, both_passes = zip(*(job.task for job in jobs), strict=True)
        outcomes: list[Any] = [adapter.attempt(self.decider.prepare, image) for image in images]
        readable = [index for index, each in enumerate(outcomes) if not isinstance(each, LooktwiceError)]
        pictures = [outcomes[index] for index in readable]
        forced = [both_passes[index] for index in readable]
        with self.runner.only_while(lambda: any(jobs[index].caller.wants_work() for index in readable)):
            answers = adapter.attempt(self.decider.classify, pictures, forced)
        for position, index in enumerate(readable):
            if isinstance(answers, LooktwiceError):
                outcomes[index] = answers
            else:
                answer = answers[position]
                outcomes[index] = Answer(wire.write_classification(answer), partial(self.metrics.classified, answer))
        return outcomes
