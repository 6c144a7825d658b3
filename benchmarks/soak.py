"""10,000 mixed requests from 16 clients, a tenth of them bad, through a model update and a killed Triton.

The models are the small ones of the format 1 fixture, exported anew.
"""

import random
import tarfile
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from looktwice.client import Box, Classification, Client, Embedded, InputError
from looktwice.client.base import BaseClient
from looktwice.dataset.synthetic import drawings
from looktwice.export.exporter import export
from looktwice.serve.server import serve
from looktwice.train.checkpoint import Checkpoint

from .common import ROOT
from .interfaces import server_memory

REQUESTS, CLIENTS = 10_000, 16

Call = Callable[[BaseClient], Any]


def calls(folder: Path) -> tuple[list[Call], list[Call]]:
    """Good requests, a tenth of them inspections, and bad ones."""
    rng, good = np.random.default_rng(0), []
    for index in range(90):
        pixels = drawings.hardware(rng, drawings.KNOWN[index % 4])
        file = folder / f"{index}.{('png', 'jpg')[index % 2]}"
        Image.fromarray(pixels).save(file)
        good.append(lambda runner, image=(file, pixels, file)[index % 3]: runner.classify(image))
    plates = [drawings.plate(rng, defect, (56, 56)) for defect in ("stain", None) * 5]
    for index, (query, _) in enumerate(plates):
        good.append(lambda runner, q=query, s=[plates[index % 2 * 2]] * (index % 3 > 0): runner.inspect(q, s))
    cut = (folder / "0.png").read_bytes()[:300]
    bad = [
        lambda runner: runner.classify(b"junk"),
        lambda runner: runner.classify(cut),
        lambda runner: runner.inspect(cut),
        lambda runner: runner.inspect(plates[0][0], defects=["no such"]),
        lambda runner: runner.inspect(np.zeros((56, 56), np.uint8), [(plates[0][0], Box(9, 9, 9, 9))]),
    ]
    return good, bad


def numbers(answer: Any) -> list[float]:
    if isinstance(answer, Classification):
        return [answer.known, answer.score, answer.threshold]
    return [value for each in answer.findings for value in (each.found, each.confidence, len(each.regions))]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers, ThreadPoolExecutor(CLIENTS) as pool:
        with tarfile.open(ROOT / "tests" / "fixtures" / "format-1.tar.xz") as archive:
            archive.extractall(scratch, filter="data")
        repository, (good, bad) = Path(scratch, "repository"), calls(Path(scratch))
        classifier, inspector = (
            Checkpoint.load(Path(scratch, "format-1", name)) for name in ("classifier", "enrolled")
        )
        alone, outcomes, lock, answers = {}, Counter(), threading.Lock(), []

        def publish(checkpoints: dict[str, Checkpoint]) -> None:
            export(checkpoints, repository)
            embedded = Embedded(repository)
            for index, call in enumerate(good):
                answer = call(embedded)
                alone[index, answer.release] = numbers(answer)

        def work(seed: int) -> None:
            rng = random.Random(seed)
            with Client(server.url) as client:
                for number in range(REQUESTS // CLIENTS):
                    index = rng.randrange(len(good)) if (number + seed) % 10 else None
                    try:
                        answer = (rng.choice(bad) if index is None else good[index])(client)
                        answers.append((index, answer.release, numbers(answer)))
                    except InputError:
                        with lock:
                            outcomes["bad and refused" if index is None else "GOOD AND REFUSED"] += 1

        def run_to(share: float) -> None:
            while len(answers) < 0.9 * share * REQUESTS and not all(worker.done() for worker in workers):
                time.sleep(0.1)
            print(f"{share:.0%}: the server has {server_memory(server)} MB", flush=True)

        publish({"classify": classifier, "inspect": inspector})
        server = servers.enter_context(serve(repository, say=print))
        workers = [pool.submit(work, seed) for seed in range(CLIENTS)]
        run_to(0.1)
        run_to(0.2)
        classifier.manifest["settings"]["plain"]["offset"] += 1
        publish({"classify": classifier})
        run_to(0.5)
        server.process.kill()  # The supervisor starts another.
        for share in (0.6, 0.7, 0.8, 0.9, 1.0):
            run_to(share)
        for worker in workers:
            worker.result()
        for index, release, given in answers:
            same = index is not None and np.allclose(given, alone[index, release], atol=1e-3)
            outcomes[f"as alone, from {release}" if same else "DIFFERENT"] += 1
        print(dict(outcomes))


if __name__ == "__main__":
    main()
