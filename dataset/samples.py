"""One image of a product, whatever format its annotations came in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ..core.imaging import images, masks
from .shapes import Shape, Size, draw_by_label

Draw = Callable[[Size], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Sample:
    """A good image has no `defects`. `draw` gives the masks for an image size.

    A defect with no mask is known only to be somewhere in the image. One that is `boxed` lies inside its mask, which
    is made of boxes and is no outline. `shapes` holds each annotation alone, and `split` is train, val, test or None.
    """

    path: Path
    defects: tuple[str, ...] = ()
    draw: Draw = field(default=lambda size: {}, compare=False)
    boxed: frozenset[str] = frozenset()
    shapes: tuple[Shape, ...] = field(default=(), compare=False)
    split: str | None = None

    @classmethod
    def of(cls, path: Path, shapes: Iterable[Shape], tags: Iterable[str] = (), split: str | None = None) -> "Sample":
        """`tags` name further defects, whose place in the image is not known."""
        shapes = tuple(dict.fromkeys(shapes))
        return cls(
            path=path,
            defects=tuple(dict.fromkeys([*(shape.label for shape in shapes), *tags])),
            draw=partial(draw_by_label, shapes),
            boxed=frozenset(shape.label for shape in shapes if shape.box),
            shapes=shapes,
            split=split,
        )

    @property
    def tags(self) -> tuple[str, ...]:
        """The defects that have no shape."""
        drawn = {shape.label for shape in self.shapes}
        return tuple(defect for defect in self.defects if defect not in drawn)

    def load(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The pixels and the checked masks."""
        with images.naming(self.path):
            pixels = images.load(self.path)
            size = pixels.shape[0], pixels.shape[1]
            marks = self.draw(size)
            for mask in marks.values():
                masks.check(mask, size)
        return pixels, marks
