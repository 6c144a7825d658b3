"""The gRPC side of a call: the channel, tensors and errors."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ..core.errors import InputError, LooktwiceError, ModelError, QueueFullError, UnavailableError, UnknownExamplesError
from ..core.wire import Tensors
from . import calls

DEFAULT_URL = "127.0.0.1:8001"
CONNECT_TIMEOUT = 10.0
LONGEST_TIMEOUT = 1e7  # Seconds. gRPC and Triton overflow on much longer ones, such as infinity.

# While a request is open, a ping finds a server that vanished without closing the connection.
PING_SECONDS = 20
PONG_SECONDS = 20
# A Triton with default flags hangs up on a client that pings more often than every 5 minutes.
RARE_PING_SECONDS = 310

CHANNEL_ARGUMENTS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
    ("grpc.http2.max_pings_without_data", 0),  # No limit: a large frame is worked on for minutes.
]


class Channel:
    """A connection to a server, which tries each call once. Threads may share it."""

    def __init__(self, url: str, headers: Mapping[str, str], tls_arguments: Mapping[str, Any]) -> None:
        self._url = url
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._tls_arguments = tls_arguments
        self._closed = False
        self._lock = threading.Lock()
        self._clients = [self._connect(PING_SECONDS)]  # The last is in use.

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for client in self._clients:
            client.close()

    def ask(self, method: str, arguments: Sequence[object], seconds: float) -> Any:
        """Call one of tritonclient's quick methods, by name."""
        with self._plain_errors():
            ask = getattr(self._clients[-1], method)
            return ask(*arguments, headers=self._headers, client_timeout=min(seconds, CONNECT_TIMEOUT))

    def infer(self, model: str, tensors: Tensors, seconds: float, request_id: str = "") -> dict[str, np.ndarray]:
        """Run a model. If the wait is cut short, by Ctrl-C or a cancelled call, the server is told."""
        inputs = to_inputs(tensors)
        seconds = min(seconds, LONGEST_TIMEOUT)
        answered: Future[Any] = Future()
        with self._plain_errors():
            # `async_infer` keeps the call in an attribute, so two threads in it could get each other's answers.
            with self._lock:
                sent = self._clients[-1].async_infer(
                    model,
                    inputs,
                    lambda result, error: answered.set_exception(error) if error else answered.set_result(result),
                    request_id=request_id,
                    headers=self._headers,
                    client_timeout=seconds,  # For gRPC, which ends our wait.
                    timeout=max(1, round(seconds * 1e6)),  # For the decide step, which cannot see gRPC's.
                )
            try:
                result = calls.current().result(answered)
            finally:
                sent.cancel()
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    def _connect(self, ping_seconds: float) -> Any:
        keep_alive = [
            ("grpc.keepalive_time_ms", round(1000 * ping_seconds)),
            ("grpc.keepalive_timeout_ms", round(1000 * PONG_SECONDS)),
            ("grpc.http2.ping_timeout_ms", round(1000 * PONG_SECONDS)),  # Newer gRPC waits for this one instead.
        ]
        return InferenceServerClient(self._url, channel_args=CHANNEL_ARGUMENTS + keep_alive, **self._tls_arguments)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (InferenceServerException, ValueError) as error:
            if self._closed:
                raise ModelError("the client is closed") from error
            if not isinstance(error, InferenceServerException):
                raise
            if "too many pings" in str(error).lower().replace("_", " "):
                self._ping_rarely()
                raise UnavailableError(f"the server at {self._url} hung up on the client's pings") from error
            raise _explain(error, self._url) from error

    def _ping_rarely(self) -> None:
        with self._lock:
            if len(self._clients) == 1:
                self._clients.append(self._connect(RARE_PING_SECONDS))


def to_inputs(tensors: Tensors) -> list[InferInput]:
    return [
        InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
        for name, values in tensors.items()
    ]


def _explain(error: InferenceServerException, url: str) -> LooktwiceError:
    message = str(error.message())
    if message.startswith("in ensemble '"):
        message = message.partition("', ")[2]
    status = str(error.status()).removeprefix("StatusCode.")
    if "SUPPORT_KEY" in message:
        return UnknownExamplesError()
    if status == "INVALID_ARGUMENT":
        return InputError(message)
    if status == "UNAVAILABLE" and "queue size" in message:
        return QueueFullError(f"the server at {url} is overloaded: {message}")
    if status == "DEADLINE_EXCEEDED" or "timeout expired" in message:
        return ModelError(f"the server at {url} did not answer in time: {message}")
    # NOT_FOUND is a server that is still loading. One with an unhealthy step is about to be restarted.
    if status in ("UNAVAILABLE", "CANCELLED", "NOT_FOUND") or "is not healthy" in message:
        return UnavailableError(
            f"the server at {url} is down or overloaded: {message}. Check that it runs, and its TLS settings"
        )
    return ModelError(f"the server at {url} did not answer: {message}")
