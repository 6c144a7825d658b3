"""Answer from a repository in this process, with ONNX Runtime and no server."""

import os
import threading
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from ..core.errors import InputError
from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Inspection
from ..core.store import manifest, repository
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
        return repository.public_names(path.name for path in (self.repository / repository.MODELS).glob("*"))

    def describe(self, model: str) -> dict[str, Any]:
        return repository.summary(manifest.read(self._decide_step(model), "release"))

    def _decide_step(self, model: str) -> Path:
        """The folder of the release that the ensemble points at, as Triton would resolve it."""
        repository.check_model(model, self.models(), self.repository)
        path = self.repository / repository.MODELS / model / repository.CONFIG
        try:
            config = text_format.Parse(path.read_bytes(), model_config_pb2.ModelConfig())  # pyright: ignore
            (step,) = config.ensemble_scheduling.step
        except (OSError, ValueError, text_format.ParseError) as error:
            raise InputError(f"{path} is damaged: {error}. Export the model again") from error
        return path.parents[1] / step.model_name

    def _require(self, model: str, task: str) -> None:
        super()._require(model, task)
        with self._loading:
            if model not in self._deciders:
                self._deciders[model] = repository.open_release(self._decide_step(model))

    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification:
        self._require(model, "classify")
        classifier = self._deciders[model]
        return classifier.classify([classifier.prepare(image)], both_passes)[0]

    def _inspect(self, model: str, image: Source, request: Request) -> Inspection:
        self._require(model, "inspect")
        return self._deciders[model].inspect(image, request)
