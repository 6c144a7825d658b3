"""Where a release's graphs run. A new target is one row of `TARGETS`, and a runner if its device is a new one."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError

CPU = "cpu"
CUDA = "cuda"


@dataclass(frozen=True)
class Target:
    device: str  # A key of `runners.RUNNERS`.
    precisions: Sequence[str]  # What `--precision` may be.
    checked_precision: str  # The default when there are images to check it on. Without them, it is FP32.
    backend: str  # Triton's backend for the heavy graphs. The small ones always run on ONNX Runtime.
    batch: int  # Tiles, or pictures to classify, in one call of a heavy graph.

    @property
    def gpu(self) -> bool:
        return self.device == CUDA

    @property
    def engines(self) -> bool:
        """Whether the heavy graphs are to be compiled on the serving machine."""
        return self.backend == "tensorrt"


TARGETS = {
    "cpu": Target(device=CPU, precisions=("fp32", "int8"), checked_precision="fp32", backend="onnxruntime", batch=1),
    "cuda": Target(device=CUDA, precisions=("fp32", "fp16"), checked_precision="fp16", backend="onnxruntime", batch=8),
    "tensorrt": Target(device=CUDA, precisions=("fp32", "fp16"), checked_precision="fp16", backend="tensorrt", batch=8),
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"there is no target {name!r}: the targets are {', '.join(TARGETS)}")
    return TARGETS[name]
