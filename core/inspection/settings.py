"""What an inspection model decides by. These are stored in its manifest."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..imaging import masks
from ..imaging.frame_checks import FrameReference
from ..imaging.images import Window
from ..results import GENERAL, TRAINED
from . import instances
from .whole_part import WholePart

UNKNOWN = "unknown"
INFORMED = 4


@dataclass(frozen=True)
class Gate:
    """confidence = p_f^a x p_r^b x IoU^c. With all powers 1 it is equation 1 of Kim (2024)."""

    powers: Sequence[float]
    threshold: float
    informed_threshold: float  # With INFORMED good images or more, which leave fewer false matches to shut out.

    def threshold_for(self, good: int) -> float:
        return float(np.interp(good, (0, INFORMED), (self.threshold, self.informed_threshold)))

    def confidence(self, p_forward: Any, p_reverse: Any = 1.0, cycle_iou: Any = 1.0) -> Any:
        """Without the reverse pass's factors, this is the most that the confidence could be."""
        forward, reverse, overlap = self.powers
        return p_forward**forward * p_reverse**reverse * cycle_iou**overlap

    @property
    def needs_reverse(self) -> bool:
        return any(self.powers[1:])


@dataclass(frozen=True)
class Controls:
    """What the line does not want reported."""

    min_area: int = 1
    ignore_boxes: Sequence[Sequence[int]] = ()  # x, y, width, height.
    ignore_mask: str | None = None  # A PNG in base64.

    def ignored(self, size: tuple[int, int]) -> np.ndarray | None:
        if not self.ignore_boxes and self._mask is None:
            return None
        ignored = np.zeros(size, bool) if self._mask is None else self._mask.copy()
        if ignored.shape != size:
            height, width = ignored.shape
            raise InputError(f"the image is {size[1]} x {size[0]}, but the region to ignore is for {width} x {height}")
        for x, y, width, height in self.ignore_boxes:
            ignored[y : y + height, x : x + width] = True
        if ignored.all():
            raise InputError("the region to ignore covers the whole image")
        return ignored

    @cached_property
    def _mask(self) -> np.ndarray | None:
        return masks.decode(base64.b64decode(self.ignore_mask)) if self.ignore_mask else None


@dataclass(frozen=True)
class ProductSettings:
    """An enrolled product. `thresholds` follows the channels of its graph, and ends with `UNKNOWN`."""

    scale: float
    thresholds: Mapping[str, float]
    calibrated: bool
    frames: FrameReference
    largest_median_distance: float  # A frame whose typical patch is further from normal than this shows something else.
    controls: Controls
    prompts: Sequence[Sequence[float]] = ()  # The trained segmenter's, for each named defect.
    trained_offset: float = 0.0  # Added to its logits, so that one threshold serves both segmenters.
    whole_part: WholePart | None = None  # None for a product with no shape of its own.

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "ProductSettings":
        frames = FrameReference.from_json(document["frames"])
        parts = {"frames": frames, "controls": Controls(**document["controls"])}
        if document.get("whole_part"):
            parts["whole_part"] = WholePart.from_json(document["whole_part"])
        return cls(**{**document, **parts})

    @property
    def all_thresholds(self) -> dict[str, float]:
        """Those of the whole-part check too, for every name that a finding can have."""
        return {**self.thresholds, **(self.whole_part.thresholds if self.whole_part else {})}

    def shifted(self, logits: float | np.ndarray) -> "ProductSettings":
        """With each of `thresholds` raised by `logits`: one number for all, or one for each."""
        moved = instances.sigmoid(instances.logit(np.array([*self.thresholds.values()])) + logits)
        return replace(self, thresholds=dict(zip(self.thresholds, moved.tolist(), strict=True)))


@dataclass(frozen=True)
class InspectorSettings:
    gates: Mapping[str, Gate]
    window: Window | None = None
    product: ProductSettings | None = None
    trained_gates: Mapping[str, Gate] | None = None  # For a model with a trained segmenter.
    tiles_at_once: int = 1

    @property
    def cascade(self) -> Mapping[str, Mapping[str, Gate]]:
        """Each segmenter's gates, in the order in which the segmenters are tried."""
        return ({TRAINED: self.trained_gates} if self.trained_gates else {}) | {GENERAL: self.gates}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "InspectorSettings":
        def gates(named: Mapping[str, Any]) -> dict[str, Gate]:
            return {name: Gate(**gate) for name, gate in named.items()}

        window = document["window"]
        return cls(
            gates=gates(document["gates"]),
            window=window and (window[0], window[1]),
            product=document["product"] and ProductSettings.from_json(document["product"]),
            trained_gates=document["trained_gates"] and gates(document["trained_gates"]),
            tiles_at_once=document["tiles_at_once"],
        )
