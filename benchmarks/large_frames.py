"""Large frames with defects so small that they are searched at full scale."""

import time

import numpy as np

from looktwice.client import Embedded
from looktwice.core.imaging import masks
from looktwice.dataset.synthetic import drawings

from . import common


def large_frames() -> None:
    """Drawn plates with 6 px spots: in the support's middle, and in the query's middle and last columns."""
    runner, rng = Embedded(common.repository()), np.random.default_rng(0)
    for height, width in ((256, 4096), (3000, 4000)):
        support, query, good = (drawings.plate(rng, size=(height, width))[0] for _ in range(3))
        marked, truth = np.zeros((2, height, width), bool)
        marked[100:106, 1500:1506] = truth[height // 2 :][:6, width // 2 - 3 :][:, :6] = truth[150:156, -6:] = True
        support[marked], query[truth] = 50, 50
        for name, image in (("first, with spots", query), ("next, good", good)):
            started = time.perf_counter()
            (finding,) = runner.inspect(image, [(support, marked)]).findings
            taken = time.perf_counter() - started
            overlap = (
                ""
                if finding.mask is None
                else f", {len(finding.regions)} regions, IoU {masks.iou(finding.mask, truth):.2f}"
            )
            print(f"{width} x {height}, {name}: {taken:.1f} s, confidence {finding.confidence:.2f}{overlap}")


if __name__ == "__main__":
    large_frames()
