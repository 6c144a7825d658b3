"""Run graphs with ONNX Runtime."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .errors import LooktwiceError, ModelError


class OnnxRunner:
    """A `Run` over ONNX files, given by graph name."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._sessions = {name: _open(path) for name, path in files.items()}

    def __call__(self, graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        session = self._sessions[graph]
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def _open(path: Path) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise LooktwiceError('running without a server needs the "cpu" extra of looktwice') from error
    options = onnxruntime.SessionOptions()
    # Graphs take turns, and an idle pool that spins steals the cores from the busy one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ModelError(f"{path} is missing or damaged: {error}") from error
