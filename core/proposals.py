"""A trained DINOv: it proposes masks for a tile, and a prompt picks one.

propose  pixels uint8 [1, H, W, 3]           ->  features
prompt   features, mask [1, m, m] in 0..1    ->  prompts [1, D]
rank     features, prompts [k, D]            ->  logits [k] and masks [k, n, n], of each prompt's best proposal
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from . import instances
from .cycle import Sighting, crowding
from .graphs import scores
from .scene import UNSEEN, Scene, View
from .tiling import in_pixels, pool, relative

MASK_SIDE = 112  # A prompt's mask crosses at this size, and the graph resizes it to its own.


@dataclass(frozen=True)
class Ranking:
    """The trained segmenter's `Seeker`."""

    prompt: np.ndarray  # [D]

    @classmethod
    def of(cls, marked: Iterable[tuple[Scene, np.ndarray]]) -> "Ranking":
        """The mean over the scenes of a prompt from the tile that holds most of each mask."""
        prompts = []
        for scene, mask in marked:
            scaled = scene.grid.scale_mask(mask)
            view = max(scene.views, key=lambda view: np.count_nonzero(scaled[in_pixels(view.tile.area)]))
            pooled = relative(pool(scaled[in_pixels(view.tile.area)], (MASK_SIDE, MASK_SIDE)))
            prompts.append(scores(scene.run("prompt", {"features": view.features, "mask": pooled[None]}), "prompts")[0])
        return cls(np.mean(prompts, axis=0))

    @property
    def nbytes(self) -> int:
        return self.prompt.nbytes

    def seek(self, scene: Scene) -> Sighting:
        ranked = [_rank(scene, view, self.prompt[None]) for view in scene.views]
        peaks = [float(logits[0]) for logits, _ in ranked]
        chances = instances.sigmoid(np.array(peaks) - crowding(peaks, scene.cells))

        def outline() -> np.ndarray:
            """The best proposal of each tile that counts. Tiles overlap, so one may draw past its seam."""
            whole = np.zeros(scene.grid.scaled_size, np.uint8)
            for view, (_, drawn), chance in zip(scene.views, ranked, chances, strict=True):
                if chance >= instances.least_peak(float(chances.max())):
                    area = whole[in_pixels(view.tile.area)]
                    area[_inside(cv2.resize(drawn[0], area.shape[::-1]))] = 255
            return whole

        return Sighting(float(chances.max()), outline)

    def turned(self, scene: Scene, mask: np.ndarray) -> "Ranking":
        return Ranking.of([(scene, mask)])


def cell_logits(scene: Scene, prompts: np.ndarray) -> np.ndarray:
    """[prompts, cells down, cells across]: each best proposal's logit, on the cells that it covers."""

    def answer(view: View) -> np.ndarray:
        logits, drawn = _rank(scene, view, prompts)
        cover = relative(np.stack([pool(_inside(mask), view.tile.size) for mask in drawn]))
        return np.where(cover >= 0.5, logits[:, None, None], UNSEEN)

    return scene.assemble(answer)


def _rank(scene: Scene, view: View, prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    outputs = scene.run("rank", {"features": view.features, "prompts": prompts.astype(np.float32)})
    return scores(outputs, "logits"), scores(outputs, "masks")


def _inside(logits: np.ndarray) -> np.ndarray:
    """A proposal that is sure of no pixel still marks its surest ones."""
    return logits > min(0.0, float(logits.max()) - 1)
