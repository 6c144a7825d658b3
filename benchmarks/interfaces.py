"""Each interface on small and large inputs, and how time and memory grow. Part of `benchmarks.speed`."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import torch
from PIL import Image

from looktwice.client import Client, Embedded, Failure
from looktwice.client.base import BaseClient
from looktwice.export.exporter import export
from looktwice.serve.server import Server, serve
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.network import PromptedClassifier

from . import common
from .speed_peers import FOLDER, checkpoint, ours
from .trials import row

INPUTS = FOLDER / "inputs"
SIZES = {"32 px": (32, 32), "12 megapixels": (4000, 3000), "4096 x 256": (4096, 256)}
COMMAND = Path(sys.executable).with_name("looktwice")

Example = tuple[Path, Path] | None


def prepare() -> None:
    """Real bottles at each size, folders of CIFAR10 images, and classifiers of 10 and 1,000 classes."""
    if INPUTS.exists():
        return
    loaded, bottle = Checkpoint.load(checkpoint("classify")), common.data("defects") / "test" / "bottle"
    assert isinstance(loaded.network, PromptedClassifier)
    for count in (10, 1000):
        network = PromptedClassifier(
            loaded.network.backbone, replace(loaded.network.shape, classes=count, bank=20 * count)
        )
        for tensor in (network.bank, network.prompted_bank, network.prompts.strips.weight.data[1:]):
            torch.nn.init.normal_(tensor, std=0.05)
        settings = loaded.manifest["settings"] | {"classes": list(map(str, range(count))), "share": 0}
        export({"classify": Checkpoint(network, loaded.manifest | {"settings": settings})}, FOLDER / f"classes-{count}")
    INPUTS.mkdir()
    support, query = sorted((bottle / "images" / "broken_large").iterdir())[:2]
    for name, size in SIZES.items():
        files = {
            ".jpg": query,
            "-support.jpg": support,
            "-mask.png": bottle / "masks/broken_large" / f"{support.stem}.png",
        }
        for ending, source in files.items():
            Image.open(source).resize(size).save(INPUTS / f"{name}{ending}", quality=92)
    for count in (100, 1000):
        (INPUTS / str(count)).mkdir()
        for path in sorted((common.data("classes") / "cifar10" / "test").glob("*/*"))[:: 2000 // count]:
            shutil.copy(path, INPUTS / str(count))


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """The median. With repeats, a first call warms the caches."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times[-repeats:])


def command(*arguments: object) -> str:
    """Its time and its peak memory. A small process starts it, since a child inherits its parent's peak."""
    timer = "import resource, subprocess, sys, time; t = time.perf_counter(); "
    timer += "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    timer += "print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    taken, peak = map(
        float, subprocess.check_output([sys.executable, "-c", timer, COMMAND, *map(str, arguments)]).split()
    )
    return f"{taken:.2f} s, {peak / 1024:.0f} MB"


def through(runner: BaseClient, paths: Sequence[Path], example: Example) -> None:
    answers = runner.inspect_many(paths, [example]) if example else runner.classify_many(paths)
    assert not [answer for answer in answers if isinstance(answer, Failure)]


def over_http(server: Server, task: str, paths: Sequence[Path], example: Example) -> None:
    def post(path: Path) -> None:
        files = dict(
            zip(("IMAGE", "SUPPORT", "SUPPORT_MASK"), map(Path.read_bytes, (path, *(example or ()))), strict=False)
        )
        tensors = [
            {"name": name, "shape": [1, 1], "datatype": "BYTES", "parameters": {"binary_data_size": 4 + len(data)}}
            for name, data in files.items()
        ]
        header = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
        body = header + b"".join(len(data).to_bytes(4, "little") + data for data in files.values())
        url = f"{server.http_url}/v2/models/{task}/infer"
        urlopen(Request(url, body, {"Inference-Header-Content-Length": str(len(header))})).read()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(post, paths))


def server_memory(server: Server) -> int:
    """In MB, with what its processes share counted once."""
    triton = psutil.Process(server.process.pid)
    return sum(process.memory_full_info().pss for process in (triton, *triton.children())) // 2**20


def main() -> None:
    row("task", "input", "command line, remote", "Embedded", "Client", "HTTP", "the server after it")
    for task, repository in (("classify", ours("classify", "int8")), ("inspect", ours("inspect"))):
        with serve(repository) as server, Embedded(repository) as embedded, Client(server.url) as client:
            for name in (*SIZES, "100", "1000"):
                given, like = (INPUTS / f"{name}.jpg", name) if name in SIZES else (INPUTS / name, "32 px")
                paths, repeats = ([given], 3) if name in SIZES else (sorted(given.iterdir()), 1)
                example = (INPUTS / f"{like}-support.jpg", INPUTS / f"{like}-mask.png") if task == "inspect" else None
                calls = partial(through, embedded), partial(through, client), partial(over_http, server, task)
                times = [f"{seconds(partial(call, paths, example), repeats):.3f} s" for call in calls]
                shown = ["--support", example[0], "--mask", example[1]] if example else []
                row(
                    task, name, command(task, given, "--url", server.url, *shown), *times, f"{server_memory(server)} MB"
                )
    print("--help:", command("--help"))
    for count in (10, 1000):
        print(
            f"{count} classes, 100 images:",
            command("classify", INPUTS / "100", "--repository", FOLDER / f"classes-{count}"),
        )
    bottle = common.data("defects") / "test" / "bottle"
    with Embedded(ours("inspect")) as embedded:
        marked = [
            (path, bottle / "masks" / path.parent.name / f"{path.stem}.png") for path in bottle.glob("images/b*/*")
        ]
        for count in (1, 5, 20):
            supports = [(*pair, str(number)) for number, pair in enumerate(sorted(marked)[:count])]
            taken = seconds(partial(embedded.inspect, min(bottle.glob("images/good/*")), supports), 3)
            print(f"{count} defects: {taken:.2f} s a good part, {psutil.Process().memory_info().rss // 2**20} MB")
