"""Run graphs with ONNX Runtime on the CPU."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import LooktwiceError, ModelError
from .graphs import Handle


class OnnxRunner:
    """A `Run` over ONNX files, given by graph name. `threads` of 0 means one for each core."""

    providers: Sequence[Any] = ("CPUExecutionProvider",)

    def __init__(self, files: Mapping[str, Path], threads: int = 0) -> None:
        self._sessions = {name: self._open(path, threads) for name, path in files.items()}
        self._outputs = {name: [out.name for out in session.get_outputs()] for name, session in self._sessions.items()}

    @staticmethod
    def problem() -> str | None:
        """Why this runner cannot work on this machine, or None if it can."""
        return None

    def __call__(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        names = self._outputs[graph]
        return dict(zip(names, self._sessions[graph].run(names, dict(inputs)), strict=True))

    def _open(self, path: Path, threads: int) -> Any:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Graphs take turns, and an idle pool that spins steals the cores from the busy one.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime counts the machine's cores, even when this process may use only some of them.
        if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
            threads = threads or len(os.sched_getaffinity(0))
        options.intra_op_num_threads = threads
        try:
            # With its fallback on, ONNX Runtime answers any failure of a GPU by moving to the CPU.
            return onnxruntime.InferenceSession(path, options, providers=list(self.providers), enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelError(f"{path} is missing or damaged: {error}. Export the model again") from error


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise LooktwiceError('running without a server needs the "cpu" or "gpu" extra of looktwice') from error
    return onnxruntime
