"""Answer from a repository in this process, with ONNX Runtime and no server."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Inspection
from ..core.runtime.graphs import Handle, Run
from ..core.store import ensembles, manifest, repository
from . import calls
from .base import BaseClient


class Embedded(BaseClient):
    """Answers in this process, with no server. It has the methods of `Client`, and gives the same answers.

        with Embedded("repository") as runner:
            print(runner.classify("part.png").label)

    It needs the "cpu" or the "gpu" extra. Threads may share it. Each model is loaded at its first use, and keeps
    that release until `close`. `describe(model)["device"]` says which device answers. A release that was exported
    for a GPU is refused where CUDA does not work, unless the variable LOOKTWICE_DEVICE is "cpu".

    Args:
        repository: A folder that `looktwice export` wrote.
        model: The model for calls that name none. The default is "classify" or "inspect", as the call needs.

    Raises:
        InputError: The folder is not a repository.
    """

    def __init__(self, repository: str | os.PathLike[str], model: str | None = None) -> None:
        super().__init__(model, in_flight=2)
        self.repository = Path(repository)
        manifest.read(self.repository, "repository")
        self._deciders: dict[str, Any] = {}
        self._loading: dict[str, threading.Lock] = {}  # One for each model, so that loading one holds up no other.

    def close(self) -> None:
        super().close()
        self._deciders.clear()

    def models(self) -> list[str]:
        return ensembles.names(self.repository)

    def describe(self, model: str) -> dict[str, Any]:
        return repository.summary_here(manifest.read(ensembles.current(self.repository, model), "release"))

    def _require(self, model: str, task: str) -> Any:
        """Also loads the model, and returns its decider."""
        super()._require(model, task)
        with self._loading.setdefault(model, threading.Lock()):
            decider = self._deciders.get(model)
            if decider is None:
                decider = repository.open_release(ensembles.current(self.repository, model))
                decider.run = _cancellable(decider.run)
                self._deciders[model] = decider
            return decider

    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification:
        classifier = self._require(model, "classify")
        return classifier.classify([classifier.prepare(image)], both_passes)[0]

    def _inspect(self, model: str, image: Source, request: Request) -> Inspection:
        return self._require(model, "inspect").inspect(image, request)


def _cancellable(run: Run) -> Run:
    """So that the work of a closed stream stops at its next tile."""

    def checked(graph: str, inputs: Mapping[str, Handle]) -> Mapping[str, Handle]:
        calls.current().check()
        return run(graph, inputs)

    return checked
