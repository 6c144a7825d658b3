"""The most memory that one request adds to a decide step, for the largest frame of each queue.

Each graph runs once for each shape, and later calls get copies of that answer. So the largest takes a minute, and
every tile holds the defect, which is the costliest case. Other sizes, in megapixels, can be given as arguments.
"""

import math
import multiprocessing
import resource
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from looktwice.core import classifier, wire
from looktwice.core.imaging import images
from looktwice.core.imaging.preprocessing import Preprocessing
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.request import Request
from looktwice.core.store import ensembles, repository
from looktwice.dataset.examples import make_request

from . import common

MEGAPIXELS = (0.5, 2.5, 10, 32, 127.7)
MOST_SCALED = 128  # Megapixels. An enlarged frame beyond this would have too many tiles.


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def added_megabytes(task: str, png: bytes, request: Request) -> float:
    """To be run in a new process."""
    inspector = repository.open_release(ensembles.current(common.repository(), "inspect"))
    assert isinstance(inspector, Inspector)
    real, answers = inspector.run, {}

    def run(graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        key = (graph, *(values.shape for values in inputs.values()))
        if graph == "gather":  # It is quick, and its shapes change with each call.
            return dict(real(graph, inputs))
        if key not in answers:
            answers[key] = real(graph, inputs)
        return {name: values.copy() for name, values in answers[key].items()}

    def answer() -> None:
        if task == "classify":
            classifier.prepare(png, Preprocessing(224), None)
        else:
            wire.write_inspection(inspector.inspect(png, request), request)

    inspector.run = run
    if task == "inspect":
        inspector.prepare(request)
    before = resident()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    answer()
    status = Path("/proc/self/status").read_text()
    return (int(status.partition("VmHWM:")[2].split()[0]) * 1024 - before) / 1e6


def memory(sizes: Sequence[float]) -> None:
    """A 4 px mark has frames enlarged to twice their size, and a 16 px mark keeps them as they are."""
    rng = np.random.default_rng(0)
    for megapixels in sizes:
        side = math.isqrt(int(megapixels * 1e6))
        grain = rng.integers(80, 180, (side // 4, side // 4, 3), np.uint8)
        grain += np.linspace(0, 70, len(grain), dtype=np.uint8)[:, None]  # Fine grain alone would look blank.
        frame = cv2.resize(grain, (side, side))
        support = frame[:512, :512]
        mask = np.zeros((512, 512), bool)
        mask[100 : 104 if 4 * megapixels <= MOST_SCALED else 116, 100:300] = True
        request = make_request([(support, mask)], threshold=0.0)
        png = images.encode(frame)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            added = [pool.submit(added_megabytes, task, png, request).result() for task in ("classify", "inspect")]
        print(f"{megapixels} megapixels: {added[0]:.0f} MB to classify, {added[1]:.0f} MB to inspect", flush=True)


if __name__ == "__main__":
    memory([float(size) for size in sys.argv[1:]] or MEGAPIXELS)
