"""What both decide steps need from Triton's Python backend. Each release carries a copy."""

import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from ..core import manifest, repository
from ..core.errors import InputError, LooktwiceError, ModelError
from ..core.wire import Tensors

T = TypeVar("T")


def open_decider(folder: Path) -> Any:
    """The release in `folder`, calling its graphs through BLS."""
    release = manifest.read(folder, "release")

    def run(graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        response = triton.InferenceRequest(
            model_name=repository.step_name(release["model"], release["release"], graph),
            inputs=[triton.Tensor(name, np.ascontiguousarray(value)) for name, value in inputs.items()],
            requested_output_names=release["graphs"][graph],
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if response.has_error():
            raise ModelError(f"the {graph} graph failed: {response.error().message()}")
        # Copies, so that cached features do not hold on to Triton's shared memory.
        return {tensor.name(): tensor.as_numpy().copy() for tensor in response.output_tensors()}

    return repository.make_decider(release, run)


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


def respond(outcome: Tensors | LooktwiceError) -> Any:
    if isinstance(outcome, LooktwiceError):
        code = triton.TritonError.INVALID_ARG if isinstance(outcome, InputError) else triton.TritonError.INTERNAL
        return triton.InferenceResponse(error=triton.TritonError(str(outcome), code))
    return triton.InferenceResponse([triton.Tensor(name, values[None]) for name, values in outcome.items()])
