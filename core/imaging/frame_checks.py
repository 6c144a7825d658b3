"""Notice a frame that shows nothing: a dead lamp, a covered lens, a blinded sensor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np

THUMBNAIL = (96, 96)  # Averaging down to this removes sensor noise, which would pass for contrast.

Pick = Callable[[Sequence[float]], float]


@dataclass(frozen=True)
class Exposure:
    """Grey levels, 0 to 255."""

    shadows: float
    highlights: float
    contrast: float

    @classmethod
    def of(cls, rgb: np.ndarray, skip: np.ndarray | None = None) -> "Exposure":
        """Of a picture, apart from the pixels marked in `skip`."""
        grey = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), THUMBNAIL, interpolation=cv2.INTER_AREA)
        if skip is not None:
            clear = cv2.resize(skip.view(np.uint8) * np.uint8(255), THUMBNAIL, interpolation=cv2.INTER_AREA) == 0
            grey = grey[clear] if clear.any() else grey
        low, high = np.percentile(grey, [0.5, 99.5])
        return cls(float(low), float(high), float(high - low))

    @classmethod
    def summary(cls, exposures: Iterable["Exposure"], high: Pick = max, low: Pick = min) -> "Exposure":
        """By default, the extremes that these pictures have reached."""
        shadows, highlights, contrasts = zip(*map(astuple, exposures), strict=True)
        return cls(high(shadows), low(highlights), low(contrasts))

    def fault(self, frame: "Exposure") -> str | None:
        """What is wrong with a frame, next to pictures of this exposure."""
        if frame.highlights < 0.12 * self.highlights:
            return "black"
        if frame.shadows >= 250 > self.shadows + 10:
            return "saturated"
        if frame.contrast < min(4.0, 0.1 * self.contrast - 1):
            return "blank"
        return None
