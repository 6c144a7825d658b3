"""Static INT8 for a backbone's convolutions, by ONNX Runtime's quantiser."""

import logging
from collections.abc import Sequence
from typing import Any

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from ...core.store.scratch import scratch_folder
from .int8 import Feeds


class _Reader(CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def quantise(model: onnx.ModelProto, feeds: Feeds, layers: Sequence[str]) -> onnx.ModelProto:
    """A copy of `model` with the convolutions named in `layers` quantised. `feeds` come from the user's own images."""
    with scratch_folder() as scratch:
        onnx.save(model, scratch / "full.onnx")
        logging.disable(
            logging.WARNING
        )  # It advises, on the root logger, a folding of constants that tracing has done.
        try:
            quantize_static(
                scratch / "full.onnx",
                scratch / "quantised.onnx",
                _Reader(feeds),
                nodes_to_quantize=list(layers),
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                per_channel=True,
                reduce_range=True,  # Seven bits, for the reason given at `int8.WEIGHT_LEVELS`.
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(scratch / "quantised.onnx")
