"""What both decide steps need from Triton's Python backend. Each release carries a copy."""

import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from ..core.errors import InputError, LooktwiceError, ModelError, UnavailableError, UnknownExamplesError
from ..core.runtime.graphs import FEATURES, Handle, OnDevice
from ..core.store import manifest, repository
from ..core.wire import Tensors
from .metrics import Metrics

# By name, since Triton fills in its module only after a model has been imported.
CODES: dict[type, str] = {InputError: "INVALID_ARG", UnknownExamplesError: "NOT_FOUND", UnavailableError: "UNAVAILABLE"}
# BLS reports every failure as INTERNAL. These words mean that the server is stopping or has lost a model.
GONE = ("not ready", "not at ready state", "no available versions", "not healthy", "unknown model", "is exiting")

T = TypeVar("T")


class Step:
    """A decide step: the release in `folder`, calling its graphs through BLS."""

    folder: Path

    def initialize(self, args: dict[str, str]) -> None:
        cv2.setNumThreads(1)  # The graphs have the cores.
        self.release = manifest.read(self.folder, "release")
        self.decider: Any = repository.make_decider(self.release, self._run)
        self.metrics = Metrics(self.release["model"])

    def finalize(self) -> None:
        self.metrics.close()

    def respond(self, request: Any, outcome: Tensors | LooktwiceError) -> Any:
        if not isinstance(outcome, LooktwiceError):
            return triton.InferenceResponse([triton.Tensor(name, values[None]) for name, values in outcome.items()])
        self.metrics.record(
            "answers", counts(request) and not isinstance(outcome, UnknownExamplesError), verdict="error"
        )
        code = getattr(triton.TritonError, CODES.get(type(outcome), "INTERNAL"))
        return triton.InferenceResponse(error=triton.TritonError(str(outcome), code))

    def _run(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        outputs = self.release["graphs"][graph]
        stays = self.release["target"] != "cpu" and FEATURES.issuperset(outputs)
        memory = triton.TRITONSERVER_MEMORY_GPU if stays else triton.TRITONSERVER_MEMORY_CPU
        response = triton.InferenceRequest(
            model_name=repository.step_name(self.release["model"], self.release["release"], graph),
            inputs=[_to_tensor(name, value) for name, value in inputs.items()],
            requested_output_names=outputs,
            preferred_memory=triton.PreferredMemory(memory, 0),
        ).exec()
        if response.has_error():
            message = response.error().message()
            raise (UnavailableError if any(words in message for words in GONE) else ModelError)(
                f"the {graph} graph failed: {message}"
            )
        # Copies, so that cached features do not hold on to Triton's shared memory.
        return {
            tensor.name(): tensor.as_numpy().copy() if tensor.is_cpu() else OnDevice.of(tensor, tensor.shape())
            for tensor in response.output_tensors()
        }


def counts(request: Any) -> bool:
    """Health probes stay out of the metrics."""
    return request.request_id() != "probe"


def read(request: Any) -> Tensors:
    tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
    if any(len(values) != 1 for values in tensors.values()):
        raise InputError("send one image a request, with a batch size of 1: the server batches requests")
    return {name: values[0] for name, values in tensors.items() if values.size}


def attempt(work: Callable[..., T], *arguments: Any) -> T | LooktwiceError:
    """Keep one request's failure from the rest of its batch, and tracebacks from the client."""
    try:
        return work(*arguments)
    except LooktwiceError as error:
        return error
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        return ModelError(f"internal error ({type(error).__name__}): see the server's log")


def _to_tensor(name: str, value: Handle) -> Any:
    if isinstance(value, OnDevice):
        return triton.Tensor.from_dlpack(name, value.tensor.to_dlpack())
    return triton.Tensor(name, np.ascontiguousarray(value))
