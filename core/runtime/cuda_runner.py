"""Run graphs with ONNX Runtime on an NVIDIA GPU, where features stay from one graph to the next."""

import functools
import importlib.metadata
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import LooktwiceError
from .graphs import FEATURES, Handle, OnDevice
from .onnx_runner import OnnxRunner, import_onnxruntime

PROVIDER = "CUDAExecutionProvider"
OPTIONS = {
    "use_tf32": "0",  # TF32 would round more than the parity check allows FP32 to.
    # A convolution remembers one input shape, and tiles vary. The default would time every algorithm at each change.
    "cudnn_conv_algo_search": "HEURISTIC",
}
NO_CUDA = "ONNX Runtime cannot start CUDA: check that nvidia-smi shows a GPU, with driver 580 or newer"


class CudaRunner(OnnxRunner):
    """Ask `problem` first: it also loads CUDA's libraries."""

    providers = ((PROVIDER, OPTIONS), *OnnxRunner.providers)  # The CPU keeps the arithmetic on shapes.

    @staticmethod
    def problem() -> str | None:
        return _start_cuda()

    def __call__(self, graph: str, inputs: Mapping[str, Handle]) -> dict[str, Handle]:
        session, names = self._sessions[graph], self._outputs[graph]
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

    def _open(self, path: Path, threads: int) -> Any:
        session = super()._open(path, threads)
        if PROVIDER not in session.get_providers():  # A provider whose library does not load is dropped silently.
            raise LooktwiceError(NO_CUDA)
        return session


@functools.cache
def _start_cuda() -> str | None:
    """Returns what went wrong, if anything."""
    onnxruntime = import_onnxruntime()
    if PROVIDER not in onnxruntime.get_available_providers():
        if _is_installed("onnxruntime-gpu"):
            return (
                "the package onnxruntime has overwritten onnxruntime-gpu, which shares its folder. Uninstall "
                'both, and install looktwice with only its "gpu" or "train-gpu" extra'
            )
        return 'this ONNX Runtime has no CUDA: uninstall onnxruntime, and install the "gpu" extra of looktwice'
    from onnxruntime.datasets import get_example

    with redirect_stdout(sys.stderr):  # It prints its complaints, and stdout may be carrying JSON.
        onnxruntime.preload_dlls()  # pip puts cuBLAS and cuDNN where the system's loader does not look.
    # A provider counts as available even with no driver or no cuBLAS. Only opening a graph tells.
    try:
        CudaRunner({"trial": Path(get_example("sigmoid.onnx"))})
    except LooktwiceError:
        return NO_CUDA
    return None


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))
