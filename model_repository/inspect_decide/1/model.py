"""Inspect each request: forward pass, reverse pass and gate."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The release's own copy of looktwice must win over an installed one, and the folder must not change.
sys.path.insert(0, str(Path(__file__).parent))
sys.dont_write_bytecode = True

from looktwice.core import wire
from looktwice.core.inspection import differences
from looktwice.model_repository import adapter
from looktwice.model_repository.callers import Answer
from looktwice.model_repository.lanes import Job


class TritonPythonModel(adapter.Step):
    folder = Path(__file__).parents[1]

    def read(self, tensors: wire.Tensors) -> tuple[Any, int]:
        image = wire.read_image(tensors)
        request = wire.read_request(tensors)
        examples = () if self.decider.holds(request) else (*request.support_images, *request.good)
        return (image, request), adapter.count_pixels([image, *examples])

    def decide(self, jobs: Sequence[Job]) -> list[Answer]:
        (job,) = jobs
        image, request = job.task
        was_held = self.decider.holds(request)
        if request.has_examples:
            # This runs to its end whatever the deadline. Otherwise a line with a short one could never get started.
            self.decider.prepare(request)
        with self.runner.only_while(job.caller.wants_work):
            answer = self.decider.inspect(image, request)

        def count() -> None:
            product = self.decider.settings.product
            self.metrics.inspected(answer, own_names={*differences.NAMES, *(product.all_thresholds if product else ())})
            self.metrics.record("support_cache", request.has_examples, result="hit" if was_held else "miss")

        return [Answer(wire.write_inspection(answer, request), count)]
