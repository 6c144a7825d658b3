"""One query against a cached support, beside two 448 px passes of eager dinov2-small; then large frames."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from looktwice.cli import drawings
from looktwice.cli.server import serve
from looktwice.client import Client, Embedded
from looktwice.core import masks
from looktwice.train import pretrained
from looktwice.train.segmenter.encoder import BACKBONE

from . import common


def milliseconds(call: Callable[[], object]) -> str:
    call()
    times = []
    for _ in range(7):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return f"{1000 * statistics.median(times):.0f} ms"


def bottles() -> None:
    model, pixels = pretrained.load_model(BACKBONE), torch.rand(1, 3, 448, 448)
    print("two eager passes:", milliseconds(lambda: [model(pixels) for _ in range(2)]))
    bottle = common.data("defects") / "test" / "bottle"
    support, broken = sorted((bottle / "images" / "broken_small").iterdir())[:2]
    supports = [(support, bottle / "masks" / "broken_small" / f"{support.stem}.png")]
    with serve(common.repository()) as server:
        for name, runner in (("Embedded", Embedded(common.repository())), ("Client", Client(server.url))):
            for both, query in ((False, min((bottle / "images" / "good").iterdir())), (True, broken)):
                taken = milliseconds(lambda r=runner, q=query, b=both: r.inspect(q, supports, both_passes=b))
                print(f"{name}, 512 x 512, {'both passes' if both else 'a good part'}: {taken}")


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
    bottles()
    large_frames()
