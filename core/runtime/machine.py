"""What a TensorRT engine is tied to. The builder and the server both describe themselves with this one file."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import LooktwiceError, ModelError

BUILD_COMMAND = 'docker compose --file deploy/compose.yaml run --rm --user "$(id -u):$(id -g)" engines'


@dataclass(frozen=True)
class Machine:
    gpu: str
    tensorrt: str  # The version that Triton's TensorRT backend loads.
    tf32_override: str | None  # An engine does not load under another NVIDIA_TF32_OVERRIDE than it was built under.

    def __str__(self) -> str:
        return f"{self.gpu}, TensorRT {self.tensorrt}, NVIDIA_TF32_OVERRIDE={self.tf32_override or 'unset'}"


def this_machine() -> Machine:
    """Inside the serving image, whose TRT_VERSION names Triton's TensorRT. Anywhere else, this raises."""
    if "TRT_VERSION" not in os.environ:
        raise LooktwiceError(
            f"engines are built and served only in the serving image. In the repository's folder, run: {BUILD_COMMAND}"
        )
    try:
        gpu = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise LooktwiceError("engines need an NVIDIA GPU, and nvidia-smi finds none in this container") from error
    return Machine(
        gpu=gpu.strip(),
        tensorrt=os.environ["TRT_VERSION"].partition("+")[0],  # A build label may follow.
        tf32_override=os.environ.get("NVIDIA_TF32_OVERRIDE"),
    )


def check_engines(release: Mapping[str, Any]) -> None:
    """Raise if a release has engines that were built for another machine. The server calls this as it loads one."""
    if "engines" not in release:
        return
    built_for, here = release["engines"]["machine"], str(this_machine())
    if built_for != here:
        raise ModelError(
            f"the engines of {release['model']} were built for {built_for}, and this server has {here}. "
            f"Build them again: {BUILD_COMMAND}"
        )
