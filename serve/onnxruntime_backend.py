"""The local Triton's `onnxruntime` backend, which NVIDIA's wheel lacks. Triton runs this file by path.

With it, the repository that is tested here is the one that NVIDIA's container serves.
"""

import json
from pathlib import Path
from typing import Any

import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from looktwice.core.runtime.onnx_runner import OnnxRunner


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        threads = json.loads(args["model_config"])["parameters"].get("intra_op_thread_count", {}).get("string_value", 0)
        self.run = OnnxRunner({"model": Path(triton.get_model_dir(), "model.onnx")}, threads=int(threads))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            outputs = self.run("model", {tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        except Exception as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))
        return triton.InferenceResponse([triton.Tensor(name, values) for name, values in outputs.items()])
