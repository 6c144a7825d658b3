"""Keep encoded tiles on disk, so that enrolling again only encodes what is new."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ...core.runtime.graphs import Run
from ..common.torch_runner import TorchRunner
from ..inspection_network import InspectionNetwork

LIMIT_BYTES = 8 * 2**30


class CachingRunner:
    """A `Run` on PyTorch that looks each tile up by its content and the encoder's weights."""

    def __init__(self, network: InspectionNetwork, cache: Path) -> None:
        graphs, self.folder = network.graphs(), cache / "encodings"
        self.run: Run = TorchRunner(graphs, "cpu")
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._encoder = hashlib.sha256()
        for tensor in graphs["encode"].module.state_dict().values():
            self._encoder.update(tensor.numpy().tobytes())

    def __call__(self, graph: str, inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        if graph != "encode":
            return self.run(graph, inputs)
        digest = self._encoder.copy()
        digest.update(repr(inputs["pixels"].shape).encode() + inputs["pixels"].tobytes())
        file = self.folder / f"{digest.hexdigest()}.safetensors"
        with suppress(OSError, SafetensorError):
            os.utime(file)
            return load_file(file)
        outputs = self.run(graph, inputs)
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as partial:
            partial.write(save({name: np.ascontiguousarray(values) for name, values in outputs.items()}))
        Path(partial.name).replace(file)
        return outputs

    def trim(self) -> None:
        """Drop the encodings used longest ago, down to the limit."""
        total = 0
        with suppress(FileNotFoundError):  # Another enrolment is trimming too.
            for file in sorted(self.folder.iterdir(), key=lambda file: -file.stat().st_mtime):
                total += file.stat().st_size
                if total > LIMIT_BYTES:
                    file.unlink()
