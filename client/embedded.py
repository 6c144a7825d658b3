"""Answer from a repository in this process, with ONNX Runtime and no server."""

import os
import threading
from pathlib import Path
from typing import Any

from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Inspection
from ..core.store import ensembles, manifest, repository
from .base import BaseClient


class Embedded(BaseClient):
    """Threads may share it. Each model is loaded at its first use, on CUDA if ONNX Runtime has it."""

    def __init__(self, repository: str | os.PathLike[str], model: str | None = None) -> None:
        super().__init__(model, in_flight=2)
        self.repository = Path(repository)
        manifest.read(self.repository, "repository")
        self._deciders: dict[str, Any] = {}
        self._loading = threading.Lock()

    def close(self) -> None:
        self._deciders.clear()

    def models(self) -> list[str]:
        return ensembles.names(self.repository)

    def describe(self, model: str) -> dict[str, Any]:
        return repository.summary(manifest.read(ensembles.current(self.repository, model), "release"))

    def _require(self, model: str, task: str) -> None:
        super()._require(model, task)
        with self._loading:
            if model not in self._deciders:
                self._deciders[model] = repository.open_release(ensembles.current(self.repository, model))

    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification:
        self._require(model, "classify")
        classifier = self._deciders[model]
        return classifier.classify([classifier.prepare(image)], both_passes)[0]

    def _inspect(self, model: str, image: Source, request: Request) -> Inspection:
        self._require(model, "inspect")
        return self._deciders[model].inspect(image, request)
