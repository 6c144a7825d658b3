"""Run a release's graphs as Triton models, through Business Logic Scripting (BLS)."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from ..core.errors import DroppedError, ModelError, UnavailableError
from ..core.runtime.graphs import FEATURES, Handle, OnDevice
from ..core.runtime.targets import find_target
from ..core.store import manifest, repository

# BLS reports every failure as INTERNAL. These words mean that the server is stopping or has lost a model.
GONE = (
    "not ready",
    "not at ready state",
    "no available versions",
    "not healthy",
    "unknown model",
    "is exiting",
    "is stopping",
)


class Turns:
    """Lets threads in, `width` at a time, in the order in which they came."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._line: deque[int] = deque()
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._line.append(thread)
            self._changed.wait_for(lambda: self._line.index(thread) < self._width)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._line.remove(threading.get_ident())
            self._changed.notify_all()


class BlsRunner:
    """A `Run` that threads may share.

    A call that Triton has queued cannot be taken back, so calls wait for their turn here, where they can.
    """

    def __init__(self, release: manifest.Manifest) -> None:
        self._release = release
        gpu = find_target(release["target"]).gpu
        # A GPU is kept busy by a second call that is on its way while the first one runs.
        self._turns = {graph: Turns(2 if gpu else 1) for graph in release["graphs"]}
        self._shares_gpu_memory: bool | None = None if gpu else False  # None until it has been tried.
        self._thread = threading.local()

    @contextmanager
    def only_while(self, wanted: Callable[[], bool]) -> Iterator[None]:
        """Within this block, this thread's calls raise `DroppedError` in place of running, once `wanted` says no."""
        self._thread.wanted = wanted
        try:
            yield
        finally:
            self._thread.wanted = None

    def __call__(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        wanted = getattr(self._thread, "wanted", None)
        with self._turns[graph]:
            if wanted and not wanted():
                raise DroppedError(late=False)
            if self._shares_gpu_memory is False or not FEATURES.issuperset(self._release["graphs"][graph]):
                return self._call(graph, inputs, on_gpu=False)
            if self._shares_gpu_memory:
                return self._call(graph, inputs, on_gpu=True)
            return self._try_gpu_memory(graph, inputs)

    def _try_gpu_memory(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        """Features stay on the GPU through CUDA IPC, which some systems lack, such as WSL2. There they are copied."""
        try:
            outputs = self._call(graph, inputs, on_gpu=True)
        except UnavailableError:
            raise
        except ModelError as error:
            outputs = self._call(graph, inputs, on_gpu=False)  # If this fails too, the memory was not the cause.
            self._shares_gpu_memory = False
            triton.Logger.log_warn(f"features will pass through CPU memory, which is slower, because {error}")
        else:
            self._shares_gpu_memory = True
        return outputs

    def _call(self, graph: str, inputs: Mapping[str, Handle], on_gpu: bool) -> dict[str, Handle]:
        memory = triton.TRITONSERVER_MEMORY_GPU if on_gpu else triton.TRITONSERVER_MEMORY_CPU
        request = triton.InferenceRequest(
            model_name=repository.step_name(self._release["model"], self._release["release"], graph),
            inputs=[_to_tensor(name, value) for name, value in inputs.items()],
            requested_output_names=self._release["graphs"][graph],
            preferred_memory=triton.PreferredMemory(memory, 0),
        )
        try:
            response = request.exec()
        except triton.TritonModelException as error:
            raise _failure(graph, str(error)) from error
        if response.has_error():
            raise _failure(graph, response.error().message())
        return {tensor.name(): _from_tensor(tensor) for tensor in response.output_tensors()}


def _failure(graph: str, message: str) -> ModelError:
    kind = UnavailableError if any(words in message for words in GONE) else ModelError
    return kind(f"the {graph} graph failed: {message}")


def _to_tensor(name: str, value: Handle) -> Any:
    if isinstance(value, OnDevice):
        return triton.Tensor.from_dlpack(name, value.tensor.to_dlpack())
    return triton.Tensor(name, np.ascontiguousarray(value))


def _from_tensor(tensor: Any) -> Handle:
    if tensor.is_cpu():
        return tensor.as_numpy().copy()  # So that cached features do not hold on to Triton's shared memory.
    return OnDevice.of(tensor, tensor.shape())
