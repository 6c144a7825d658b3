"""One image of a product, whatever format its annotations came in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.imaging import images, masks

Draw = Callable[[tuple[int, int]], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Sample:
    """A good image has no `defects`. `draw` gives the masks for an image size.

    A defect with no mask is known only to be somewhere in the image. One that is `boxed` lies inside its mask, which
    is made of boxes and is no outline.
    """

    path: Path
    defects: tuple[str, ...] = ()
    draw: Draw = field(default=lambda size: {}, compare=False)
    boxed: frozenset[str] = frozenset()

    def load(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The pixels and the checked masks."""
        with images.naming(self.path):
            pixels = images.load(self.path)
            size = pixels.shape[0], pixels.shape[1]
            marks = self.draw(size)
            for mask in marks.values():
                masks.check(mask, size)
        return pixels, marks
