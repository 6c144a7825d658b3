"""Answer from a repository in this process, with ONNX Runtime and no server."""

import os
import threading
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from ..core import manifest, repository
from ..core.errors import InputError
from ..core.images import Source
from ..core.results import Classification, Inspection
from ..core.search import Search
from . import protocol
from .base import Runner


class Embedded(Runner):
    """Threads may share it. Each model is loaded at its first use."""

    def __init__(self, repository: str | os.PathLike[str], model: str | None = None) -> None:
        super().__init__(model, in_flight=2)
        self.repository = Path(repository)
        manifest.read(self.repository, "repository")
        self._deciders: dict[tuple[str, str], Any] = {}
        self._loading = threading.Lock()

    def close(self) -> None:
        self._deciders.clear()

    def _require(self, model: str, task: str) -> Any:
        with self._loading:
            if (model, task) not in self._deciders:
                self._deciders[model, task] = repository.open_release(self._decide_step(model, task))
            return self._deciders[model, task]

    def _decide_step(self, model: str, task: str) -> Path:
        """The folder of the release that the ensemble points at, as Triton would resolve it."""
        models = self.repository / repository.MODELS
        protocol.check_model(model, (path.name for path in models.glob("*")), self.repository)
        path = models / model / repository.CONFIG
        try:
            config = text_format.Parse(path.read_bytes(), model_config_pb2.ModelConfig())  # pyright: ignore
            (step,) = config.ensemble_scheduling.step
        except (OSError, ValueError, text_format.ParseError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        protocol.check_task(model, config.output, task)
        return models / step.model_name

    def _classify(self, model: str, image: Source) -> Classification:
        classifier = self._require(model, "classify")
        return classifier.classify([classifier.prepare(image)])[0]

    def _inspect(self, model: str, image: Source, search: Search) -> Inspection:
        return self._require(model, "inspect").inspect(image, search)
