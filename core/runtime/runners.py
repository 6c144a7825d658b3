"""Which device answers for a release in this process, and the runner for each device."""

import os
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, LooktwiceError
from .cuda_runner import CudaRunner
from .onnx_runner import OnnxRunner
from .targets import CPU, CUDA, find_target

RUNNERS: dict[str, type[OnnxRunner]] = {CPU: OnnxRunner, CUDA: CudaRunner}
VARIABLE = "LOOKTWICE_DEVICE"


def device_of(release: Mapping[str, Any]) -> str:
    """The device that LOOKTWICE_DEVICE names, or else the release's own. It raises rather than fall back to the CPU.

    A release for the CPU uses CUDA where that works, unless it is INT8, which was checked on a CPU and stays there.
    """
    asked = os.environ.get(VARIABLE)
    if asked and asked not in RUNNERS:
        raise InputError(f"{VARIABLE} is {asked!r}, and it may be: {', '.join(RUNNERS)}")
    device = asked or find_target(release["target"]).device
    if release["precision"] == "int8" and device == CUDA:
        raise InputError(f"{release['model']} is INT8, which runs on a CPU only: unset {VARIABLE}")
    if device == CPU and not asked and release["precision"] != "int8" and not RUNNERS[CUDA].problem():
        return CUDA
    if problem := RUNNERS[device].problem():
        raise LooktwiceError(
            f"{release['model']} is to run on {device}, and {problem}. To run it on the CPU, set {VARIABLE}={CPU}"
        )
    return device
