"""The supervisor's calls to Triton. They use HTTP on loopback, which needs no certificate when gRPC is under TLS."""

import io
import json
import math
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from tritonclient.utils import deserialize_bytes_tensor, np_to_triton_dtype, serialize_byte_tensor, triton_to_np_dtype

from ..core.errors import ModelError, UnavailableError
from ..core.wire import Tensors

HOST = "127.0.0.1"
QUESTION_SECONDS = 5
HEADER_LENGTH = "Inference-Header-Content-Length"


class Api:
    """A question that Triton does not answer, because it is starting or stuck, gets an empty answer."""

    def __init__(self, port: int) -> None:
        self._url = f"http://{HOST}:{port}/v2"
        self._opener = build_opener(ProxyHandler({}))

    def is_live(self) -> bool:
        return self._get("health/live") is not None

    def is_loaded(self, model: str) -> bool:
        return self._get(f"models/{model}/ready") is not None

    def step_of(self, ensemble: str) -> str | None:
        """The step that a loaded ensemble calls."""
        config = self._get(f"models/{ensemble}/config")
        return config["ensemble_scheduling"]["step"][0]["model_name"] if config else None

    def statistics(self) -> dict[str, Any]:
        """Triton's counters for each loaded model."""
        answer = self._get("models/stats") or {}
        return {model["name"]: model for model in answer.get("model_stats", [])}

    def infer(self, model: str, tensors: Tensors) -> Tensors:
        """One request, in Triton's binary tensor extension. It waits for as long as Triton lives."""
        contents = {name: _to_bytes(values) for name, values in tensors.items()}
        inputs = [
            {
                "name": name,
                "shape": values.shape,
                "datatype": np_to_triton_dtype(values.dtype),
                "parameters": {"binary_data_size": len(contents[name])},
            }
            for name, values in tensors.items()
        ]
        # This id keeps the request out of the decide step's metrics.
        header = json.dumps({"id": "probe", "inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body = header + b"".join(contents.values())
        request = Request(f"{self._url}/models/{model}/infer", body, {HEADER_LENGTH: str(len(header))})
        try:
            with self._opener.open(request) as response:
                answer, header_length = io.BytesIO(response.read()), int(response.headers[HEADER_LENGTH])
        except HTTPError as error:
            message = json.load(error)["error"]
            is_passing = error.code == HTTPStatus.SERVICE_UNAVAILABLE or "not healthy" in message
            raise (UnavailableError if is_passing else ModelError)(message) from error
        except (OSError, HTTPException) as error:
            raise UnavailableError("Triton closed the connection") from error
        outputs = json.loads(answer.read(header_length))["outputs"]
        return {output["name"]: _read_tensor(output, answer) for output in outputs}

    def _get(self, path: str) -> Any:
        try:
            with self._opener.open(f"{self._url}/{path}", timeout=QUESTION_SECONDS) as response:
                return json.loads(response.read() or "{}")
        except (OSError, HTTPException):
            return None


def _to_bytes(values: np.ndarray) -> bytes:
    return serialize_byte_tensor(values).item() if values.dtype == object else values.tobytes()


def _read_tensor(output: dict[str, Any], body: io.BytesIO) -> np.ndarray:
    data = body.read(output["parameters"]["binary_data_size"]) if math.prod(output["shape"]) else b""
    if output["datatype"] == "BYTES":
        return deserialize_bytes_tensor(data).reshape(output["shape"])
    return np.frombuffer(data, triton_to_np_dtype(output["datatype"])).reshape(output["shape"]).copy()
