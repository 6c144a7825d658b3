"""How decisions reach the networks: through one callable that runs a graph by name.

PyTorch, ONNX Runtime and Triton each supply one. Decisions read scores through `scores`, and pass
features back untouched.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ModelError

Handle = Any
Run = Callable[[str, Mapping[str, Handle]], Mapping[str, Handle]]

# The outputs that may stay on a GPU. Released graphs fix these names: `gather` calls its patches "cells".
FEATURES = frozenset({"features", "tile", "cells", "whitener"})


@dataclass(frozen=True)
class OnDevice:
    """A runtime's own FP32 tensor in GPU memory."""

    tensor: Any
    nbytes: int

    @classmethod
    def of(cls, tensor: Any, shape: Sequence[int]) -> "OnDevice":
        return cls(tensor, 4 * math.prod(shape))


def scores(outputs: Mapping[str, Handle], name: str) -> np.ndarray:
    """An output as an array. A NaN compares false with every threshold, so it stops here."""
    values = np.asarray(outputs[name])
    if not np.isfinite(values).all():
        raise ModelError(f"the model returned NaN or infinity in {name!r}")
    return values
