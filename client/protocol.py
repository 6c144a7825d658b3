"""The gRPC side of a call: the channel, tensors and errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tritonclient.grpc import InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ..core.errors import InputError, ModelError, UnavailableError, UnknownExamplesError
from ..core.wire import Tensors

DEFAULT_URL = "127.0.0.1:8001"
CONNECT_TIMEOUT = 10.0

CHANNEL_ARGUMENTS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
]


def to_inputs(tensors: Tensors) -> list[InferInput]:
    return [
        InferInput(name, [1, *values.shape], np_to_triton_dtype(values.dtype)).set_data_from_numpy(values[None])
        for name, values in tensors.items()
    ]


def from_result(result: Any) -> Tensors:
    return {output.name: result.as_numpy(output.name)[0] for output in result.get_response().outputs}


@contextmanager
def plain_errors(url: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        message = str(error.message())
        if message.startswith("in ensemble '"):
            message = message.partition("', ")[2]
        status = str(error.status()).removeprefix("StatusCode.")
        if "SUPPORT_KEY" in message:  # Also from a release that is too old to know that input.
            raise UnknownExamplesError from error
        if status == "INVALID_ARGUMENT":
            raise InputError(message) from error
        if status in ("UNAVAILABLE", "CANCELLED", "NOT_FOUND"):  # The last is a server that is still loading.
            raise UnavailableError(
                f"the server at {url} is down or overloaded: {message}. Check that it runs, and its TLS settings"
            ) from error
        raise ModelError(f"the server at {url} did not answer: {message}") from error
