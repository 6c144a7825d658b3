"""The blocking gRPC client."""

from typing import Any

from tritonclient.grpc import InferenceServerClient

from ..core import wire
from ..core.images import Source
from ..core.results import Classification, Inspection
from ..core.search import Search
from . import protocol
from .base import Runner


class Client(Runner):
    """Calls a Triton server at HOST:PORT. Threads may share it. `timeout` is in seconds a request."""

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        model: str | None = None,
        *,
        timeout: float = protocol.TIMEOUT,
        in_flight: int = 4,
    ) -> None:
        super().__init__(model, in_flight)
        self.url, self.timeout = url, timeout
        self._triton: Any = InferenceServerClient(url, channel_args=protocol.CHANNEL_ARGUMENTS)
        self._checked: set[tuple[str, str]] = set()

    def close(self) -> None:
        self._triton.close()

    def _require(self, model: str, task: str) -> None:
        if (model, task) in self._checked:
            return
        with protocol.plain_errors(self.url):
            if not self._triton.is_model_ready(model, client_timeout=protocol.CONNECT_TIMEOUT):
                index = self._triton.get_model_repository_index(client_timeout=protocol.CONNECT_TIMEOUT)
                protocol.check_model(model, (entry.name for entry in index.models), self.url)
            metadata = self._triton.get_model_metadata(model, client_timeout=protocol.CONNECT_TIMEOUT)
        protocol.check_task(model, metadata.outputs, task)
        self._checked.add((model, task))

    def _classify(self, model: str, image: Source) -> Classification:
        return wire.read_classification(self._call(model, "classify", wire.write_image(image)))

    def _inspect(self, model: str, image: Source, search: Search) -> Inspection:
        tensors = {**wire.write_image(image), **wire.write_search(search)}
        return wire.read_inspection(self._call(model, "inspect", tensors))

    def _call(self, model: str, task: str, tensors: wire.Tensors) -> wire.Tensors:
        self._require(model, task)
        with protocol.plain_errors(self.url):
            result = self._triton.infer(model, protocol.to_inputs(tensors), client_timeout=self.timeout)
        return protocol.from_result(result)
