"""The blocking gRPC client."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from tritonclient.grpc import InferenceServerClient

from ..core import wire
from ..core.errors import InputError, ModelError, UnknownExamplesError
from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Inspection
from ..core.store import migrations, repository
from . import protocol
from .base import BaseClient
from .connection import Retrying, Tls, headers_from_environment


@dataclass
class Delivery:
    """How many more requests must carry a request's supports, in place of their key.

    Workers take requests in turn, so the resend after a miss reaches another than the one that missed. Each miss
    therefore doubles the run of requests that carry them, until it goes all the way round.
    """

    owed: int = 1
    run: int = 1

    def missed(self) -> None:
        self.owed = self.run = min(2 * self.run, 64)


class Client(BaseClient):
    """Calls a Triton server at HOST:PORT, or in turn all those that a gRPC target names. Threads may share it.

    `timeout` is in seconds a request, and `patience` in seconds that the server may be away or overloaded.
    `tls` and `headers` default to the environment's.
    """

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        model: str | None = None,
        *,
        timeout: float = repository.DEADLINE,
        in_flight: int = 4,
        patience: float = 120.0,
        tls: Tls | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(model, in_flight)
        self.url, self.timeout, tls = url, timeout, tls or Tls.from_environment()
        headers = headers_from_environment() if headers is None else headers
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._triton: Any = InferenceServerClient(
            url, channel_args=protocol.CHANNEL_ARGUMENTS, **tls.arguments() if tls else {}
        )
        self._retrying, self._delivery = Retrying(patience), lru_cache(1000)(lambda model, key: Delivery())

    def close(self) -> None:
        self._triton.close()

    def models(self) -> list[str]:
        return repository.public_names(entry.name for entry in self._ask("get_model_repository_index").models)

    def describe(self, model: str) -> dict[str, Any]:
        if not self._ask("is_model_ready", model):
            repository.check_model(model, self.models(), self.url)
        config = self._ask("get_model_config", model).config
        summary = json.loads(config.parameters[repository.SUMMARY].string_value or "{}")
        return migrations.upgrade_summary(model, [output.name for output in config.output], summary)

    def wait_for(self, steps: Sequence[str], seconds: float = 300) -> None:
        """Until the server has loaded these folders of its repository."""
        deadline = time.monotonic() + seconds
        for step in steps:
            while not self._ask("is_model_ready", step):
                if time.monotonic() > deadline:
                    raise ModelError(f"the server at {self.url} has not loaded {step}: see its log")
                time.sleep(0.2)

    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification:
        tensors = {**wire.write_image(image), **wire.write_both_passes(both_passes)}
        return wire.read_classification(self._infer(model, "classify", tensors))

    def _inspect(self, model: str, image: Source, request: Request) -> Inspection:
        try:
            return self._send(model, image, request)
        except InputError as error:
            if "ALL_MASKS" not in str(error):
                raise
            return migrations.with_all_masks(partial(self._send, model, image), request)

    def _send(self, model: str, image: Source, request: Request) -> Inspection:
        """Supports travel once. A replica that lacks them says so, and is sent them."""
        query, delivery = wire.write_image(image), self._delivery(model, request.key)
        if delivery.owed <= 0:
            try:
                return wire.read_inspection(
                    self._infer(model, "inspect", {**query, **wire.write_request(request.by_reference)})
                )
            except UnknownExamplesError:
                delivery.missed()
        outputs = self._infer(model, "inspect", {**query, **wire.write_request(request)})
        if outputs["KEY"][0]:
            delivery.owed -= 1
        return wire.read_inspection(outputs)

    def _infer(self, model: str, task: str, tensors: wire.Tensors) -> wire.Tensors:
        self._require(model, task)
        result = self._ask("infer", model, protocol.to_inputs(tensors), timeout=self.timeout)
        return migrations.upgrade_answer(protocol.from_result(result))

    def _ask(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        def call(left: float) -> Any:
            with protocol.plain_errors(self.url):
                seconds = min(left, timeout or protocol.CONNECT_TIMEOUT)
                return getattr(self._triton, method)(*arguments, headers=self._headers, client_timeout=seconds)

        return self._retrying(call, self.timeout)
