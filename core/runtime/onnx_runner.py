"""Run graphs with ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import LooktwiceError, ModelError
from .graphs import FEATURES, Handle, OnDevice

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"


class OnnxRunner:
    """A `Run` over ONNX files, given by graph name. With `gpu`, it uses CUDA if that is present."""

    def __init__(self, files: Mapping[str, Path], gpu: bool = False, threads: int = 0) -> None:
        self._sessions = {name: _open(path, gpu, threads) for name, path in files.items()}
        self._outputs = {name: [out.name for out in session.get_outputs()] for name, session in self._sessions.items()}
        self.on_gpu = all(CUDA in session.get_providers() for session in self._sessions.values())

    def __call__(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        session, names = self._sessions[graph], self._outputs[graph]
        if not self.on_gpu:
            return dict(zip(names, session.run(names, dict(inputs)), strict=True))
        binding = session.io_binding()
        for name, value in inputs.items():
            if isinstance(value, OnDevice):
                binding.bind_ortvalue_input(name, value.tensor)
            else:
                binding.bind_cpu_input(name, np.ascontiguousarray(value))
        for name in names:
            binding.bind_output(name, "cuda" if name in FEATURES else "cpu")
        session.run_with_iobinding(binding)
        return {
            name: OnDevice.of(value, value.shape()) if name in FEATURES else value.numpy()
            for name, value in zip(names, binding.get_outputs(), strict=True)
        }


def _open(path: Path, gpu: bool, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise LooktwiceError('running without a server needs the "cpu" or "gpu" extra of looktwice') from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Graphs take turns, and an idle pool that spins steals the cores from the busy one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        threads = threads or len(os.sched_getaffinity(0))
    options.intra_op_num_threads = threads
    # TF32 would round more than the parity check allows FP32 to.
    providers = [(CUDA, {"use_tf32": "0"})] if gpu and CUDA in onnxruntime.get_available_providers() else []
    try:
        return onnxruntime.InferenceSession(path, options, providers=[*providers, CPU])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ModelError(f"{path} is missing or damaged: {error}. Export the model again") from error
