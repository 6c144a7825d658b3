"""A trained DINOv: it proposes masks for a tile, and a prompt picks one.

propose  pixels uint8 [1, H, W, 3]           ->  features
prompt   features, mask [1, m, m] in 0..1    ->  prompts [1, D]
rank     features, prompts [k, D]            ->  logits [k] and masks [k, n, n], of each prompt's best proposal
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..imaging.tiling import in_pixels, pool, relative
from ..runtime.graphs import scores
from . import instances
from .cycle import Prediction, crowding
from .encoding import UNSEEN, EncodedImage, EncodedTile

MASK_SIDE = 112  # A prompt's mask crosses at this size, and the graph resizes it to its own.


@dataclass(frozen=True)
class Ranking:
    """The trained segmenter's `Segmenter`."""

    prompt: np.ndarray  # [D]

    @classmethod
    def of(cls, marked: Iterable[tuple[EncodedImage, np.ndarray]]) -> "Ranking":
        """The mean over the encoded_images of a prompt from the tile that holds most of each mask."""
        prompts = []
        for encoded, mask in marked:
            scaled = encoded.grid.scale_mask(mask)
            tile = max(encoded.tiles, key=lambda tile: np.count_nonzero(scaled[in_pixels(tile.area)]))
            pooled = relative(pool(scaled[in_pixels(tile.area)], (MASK_SIDE, MASK_SIDE)))
            prompts.append(
                scores(encoded.run("prompt", {"features": tile.features, "mask": pooled[None]}), "prompts")[0]
            )
        return cls(np.mean(prompts, axis=0))

    @property
    def nbytes(self) -> int:
        return self.prompt.nbytes

    def predict(self, encoded: EncodedImage) -> Prediction:
        ranked = [_rank(encoded, tile, self.prompt[None]) for tile in encoded.tiles]
        peaks = [float(logits[0]) for logits, _ in ranked]
        probabilities = instances.sigmoid(np.array(peaks) - crowding(peaks, encoded.patches))

        def outline() -> np.ndarray:
            """The best proposal of each tile that counts. Tiles overlap, so one may draw past its seam."""
            whole = np.zeros(encoded.grid.scaled_size, np.uint8)
            for tile, (_, drawn), probability in zip(encoded.tiles, ranked, probabilities, strict=True):
                if probability >= instances.least_peak(float(probabilities.max())):
                    area = whole[in_pixels(tile.area)]
                    area[_inside(cv2.resize(drawn[0], area.shape[::-1]))] = 255
            return whole

        return Prediction(float(probabilities.max()), outline)

    def reverse(self, encoded: EncodedImage, mask: np.ndarray) -> "Ranking":
        return Ranking.of([(encoded, mask)])


def patch_logits(encoded: EncodedImage, prompts: np.ndarray) -> np.ndarray:
    """[prompts, patches down, patches across]: each best proposal's logit, on the patches that it covers."""

    def answer(tile: EncodedTile) -> np.ndarray:
        logits, drawn = _rank(encoded, tile, prompts)
        cover = relative(np.stack([pool(_inside(mask), tile.size) for mask in drawn]))
        return np.where(cover >= 0.5, logits[:, None, None], UNSEEN)

    return encoded.assemble(answer)


def _rank(encoded: EncodedImage, tile: EncodedTile, prompts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    outputs = encoded.run("rank", {"features": tile.features, "prompts": prompts.astype(np.float32)})
    return scores(outputs, "logits"), scores(outputs, "masks")


def _inside(logits: np.ndarray) -> np.ndarray:
    """A proposal that is sure of no pixel still marks its surest ones."""
    return logits > min(0.0, float(logits.max()) - 1)
