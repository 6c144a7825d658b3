"""The blocking gRPC client."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..core import wire
from ..core.errors import InputError, ModelError, UnknownExamplesError
from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Inspection
from ..core.store import migrations, repository
from . import protocol
from .base import BaseClient
from .connection import PATIENCE, Retrying, Tls, headers_from_environment

LONGEST_RUN = 64


@dataclass
class Delivery:
    """How many more requests must carry their examples in full, before the examples' key will do.

    Replicas take requests in turn, so the resend after a miss reaches a different replica from the one that missed.
    Each miss therefore doubles the run of requests that carry the examples, until the run reaches every replica.
    """

    owed: int = 1
    run: int = 1

    def missed(self) -> None:
        self.run = min(2 * self.run, LONGEST_RUN)
        self.owed = self.run


class Client(BaseClient):
    """Calls models on a Triton server, over gRPC. Threads may share it. It connects at its first call.

        with Client("127.0.0.1:8001") as client:
            print(client.classify("part.png").label)

    Args:
        url: HOST:PORT. Or a gRPC target that names replicas to take in turn: "dns:///name:8001" or
            "ipv4:A:8001,B:8001".
        model: The model for calls that name none. The default is "classify" or "inspect", as the call needs.
        timeout: Seconds for one image, with every retry. After that the call raises `ModelError`, and the server
            drops the work. On a line, give the time that the part can wait.
        in_flight: How many requests a stream keeps open.
        patience: Seconds to keep retrying while the server is down or its queue is full. A server that has never
            answered gets 3 at most. Once that time is used up, each call tries once, until one is answered.
        tls: The default is from LOOKTWICE_TLS_CA, LOOKTWICE_TLS_CERTIFICATE and LOOKTWICE_TLS_KEY, or else no TLS.
        headers: Sent with each call, for a gateway. The default is the "Name: value" lines of LOOKTWICE_HEADERS.

    Raises:
        InputError: A number is out of range, or a TLS file is missing.
    """

    def __init__(
        self,
        url: str = protocol.DEFAULT_URL,
        model: str | None = None,
        *,
        timeout: float = repository.DEADLINE,
        in_flight: int = 4,
        patience: float = PATIENCE,
        tls: Tls | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(model, in_flight)
        if not timeout > 0:
            raise InputError(f"`timeout` must be more than 0 seconds, not {timeout}")
        self.url = url
        self.timeout = timeout
        tls = tls or Tls.from_environment()
        headers = headers_from_environment() if headers is None else headers
        self._channel = protocol.Channel(url, headers, tls.arguments() if tls else {})
        self._retrying = Retrying(patience)
        self._delivery = lru_cache(1000)(lambda model, key: Delivery())

    def close(self) -> None:
        super().close()
        self._channel.close()

    def models(self) -> list[str]:
        return repository.public_names(entry.name for entry in self._ask("get_model_repository_index").models)

    def describe(self, model: str) -> dict[str, Any]:
        if not self._ask("is_model_ready", model):
            repository.check_model(model, self.models(), self.url)
        config = self._ask("get_model_config", model).config
        summary = json.loads(config.parameters[repository.SUMMARY].string_value or "{}")
        return migrations.upgrade_summary(model, [output.name for output in config.output], summary)

    def wait_for(self, steps: Sequence[str], seconds: float = 300) -> None:
        """Block until the server has loaded each of `steps`: model names, or other folders of its `models/`.

        Raises:
            ModelError: One is not ready after `seconds`.
        """
        deadline = time.monotonic() + seconds
        for step in steps:
            while not self._ask("is_model_ready", step):
                if time.monotonic() > deadline:
                    raise ModelError(f"the server at {self.url} has not loaded {step}: see its log")
                time.sleep(0.2)

    def infer(self, step: str, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Run any Triton model by its exact name, to check it. The request stays out of looktwice's metrics.

        Args:
            step: A folder of the server's `models/`, such as one graph of a release.
            tensors: Its inputs by name, exactly as they travel: no batch axis is added.

        Returns:
            All its outputs by name, likewise.
        """
        return self._retrying(partial(self._channel.infer, step, tensors, request_id=wire.PROBE), self._deadline())

    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification:
        deadline = self._deadline()
        self._require(model, "classify")
        tensors = {**wire.write_image(image), **wire.write_both_passes(both_passes)}
        return wire.read_classification(self._call(model, tensors, deadline))

    def _inspect(self, model: str, image: Source, request: Request) -> Inspection:
        deadline = self._deadline()
        self._require(model, "inspect")
        send = partial(self._send, model, wire.write_image(image), deadline)
        return migrations.inspect_on_any_release(send, request)

    def _send(self, model: str, query: wire.Tensors, deadline: float, request: Request) -> Inspection:
        """Examples travel once, and after that only their key. A replica that lacks them says so, and is sent them."""
        delivery = self._delivery(model, request.key)
        if delivery.owed <= 0:
            try:
                tensors = {**query, **wire.write_request(request.by_reference)}
                return wire.read_inspection(self._call(model, tensors, deadline))
            except UnknownExamplesError:
                delivery.missed()
        outputs = self._call(model, {**query, **wire.write_request(request)}, deadline)
        if outputs["KEY"][0]:  # The server holds the examples now.
            delivery.owed -= 1
        return wire.read_inspection(outputs)

    def _call(self, model: str, tensors: wire.Tensors, deadline: float) -> wire.Tensors:
        """One request to a public model. The tensors have no batch axis, in either direction."""
        batch = {name: values[None] for name, values in tensors.items()}
        outputs = self._retrying(partial(self._channel.infer, model, batch), deadline)
        return migrations.upgrade_answer({name: values[0] for name, values in outputs.items()})

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._retrying(partial(self._channel.ask, method, arguments), self._deadline())

    def _deadline(self) -> float:
        return time.monotonic() + self.timeout
