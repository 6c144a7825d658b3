"""The gRPC side of a call: the channel, tensors and errors."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tritonclient.grpc import InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from ..core.errors import InputError, ModelError
from ..core.repository import is_public
from ..core.wire import Tensors

DEFAULT_URL = "127.0.0.1:8001"
TIMEOUT = 600.0  # Seconds: enough for the largest allowed inspection on two cores.
CONNECT_TIMEOUT = 10.0

# Requests change nothing on the server, so gRPC may repeat one that met a full queue or a restart.
_RETRY = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "2s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
CHANNEL_ARGUMENTS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.per_rpc_retry_buffer_size", 64 * 2**20),
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": _RETRY}]})),
]


def to_inputs(tensors: Tensors) -> list[InferInput]:
    return [
        InferInput(name, [1, *values.shape], np_to_triton_dtype(values.dtype)).set_data_from_numpy(values[None])
        for name, values in tensors.items()
    ]


def from_result(result: Any) -> Tensors:
    return {output.name: result.as_numpy(output.name)[0] for output in result.get_response().outputs}


def check_model(model: str, available: Iterable[str], where: object) -> None:
    public = sorted(set(filter(is_public, available)))
    if model not in public:
        raise InputError(f"{where} has no model {model!r}; it has: {', '.join(public) or 'none'}")


def check_task(model: str, outputs: Iterable[Any], task: str) -> None:
    actual = "inspect" if any(output.name == "VERDICT" for output in outputs) else "classify"
    if actual != task:
        raise InputError(f"the model {model!r} is for {actual}, not {task}")


@contextmanager
def plain_errors(url: str) -> Iterator[None]:
    try:
        yield
    except InferenceServerException as error:
        message = str(error.message())
        if message.startswith("in ensemble '"):
            message = message.partition("', ")[2]
        match error.status():
            case "StatusCode.INVALID_ARGUMENT":
                raise InputError(message) from error
            case "StatusCode.UNAVAILABLE":
                raise ModelError(f"the server at {url} is down or overloaded: {message}") from error
            case _:
                raise ModelError(f"the server at {url} did not answer: {message}") from error
