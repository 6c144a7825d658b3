"""A classifier and an enrolled product, on real images, answer through a paused step and a broken release.

Everything goes through the commands that a user would run, from a folder with a space in its name.
Name `classify` or `inspect` to run only that one.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from looktwice.client import ModelError
from looktwice.core.store import ensembles
from looktwice.core.store.repository import GRAPH_FILE
from looktwice.export import releases

from . import common, enrolment

LOOKTWICE = Path(sys.executable).with_name("looktwice")
HEAVY = {"classify": "classify", "inspect": "encode"}  # The graph that holds each model's backbone.
PAUSE_SECONDS = 3

Records = list[dict[str, Any]]


def exported(model: str) -> Path:
    """A repository with the steel classifier, or the enrolled bottle. Built once."""
    repository = common.WORK / f"faults-{model}"
    if not repository.exists():
        checkpoint = common.WORK / "steel-classifier" if model == "classify" else enrolment.checkpoint("bottle")
        if not checkpoint.exists():
            images = common.data("defects") / "fit" / "steel" / "images"
            common.looktwice("train", "classifier", images, "--out", checkpoint)
        common.looktwice("export", checkpoint, "--out", repository)
    return repository


@contextmanager
def serving(repository: Path) -> Iterator[tuple[str, psutil.Process]]:
    ports = [f"--{kind}-port=0" for kind in ("grpc", "http", "metrics")]
    command = [LOOKTWICE, "serve", repository, "--log", repository.with_name("serve.log"), *ports]
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            for line in process.stderr:
                print(f"  serve: {line}", end="", flush=True)
                if ready := re.search(r"gRPC on (\S+),", line):
                    pool.submit(lambda lines: [print(f"  serve: {each}", end="") for each in lines], process.stderr)
                    yield ready[1], psutil.Process(process.pid)
                    return
            raise ModelError("the server did not start")
        finally:
            process.terminate()
            pool.shutdown()


def answers(model: str, url: str, after_first: Callable[[], None] = lambda: None) -> list[Records]:
    """The JSON lines of each of some test images. `after_first` runs while the others are being answered."""
    if model == "classify":
        command = [sys.executable, common.ROOT / "client" / "classify.py"]
        images = sorted(common.data("defects").glob("test/steel/images/*/*"))[::2][:40]
    else:
        command = [LOOKTWICE, "inspect"]
        images = sorted(common.data("defects").glob("test/bottle/images/*/*"))[::4][4:12]
    records = []
    with subprocess.Popen([*command, *images, "--url", url, "--json"], stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            records.append(json.loads(line))
            if len(records) == 1:
                after_first()
    return [[record for record in records if record["image"] == str(image)] for image in images]


def pause_step(server: psutil.Process, model: str) -> None:
    pattern = rf"{model}\.[\w-]+\.{HEAVY[model]}_0_0"
    step = next(each for each in server.children(recursive=True) if re.search(pattern, " ".join(each.cmdline())))
    step.suspend()
    time.sleep(PAUSE_SECONDS)
    with suppress(psutil.NoSuchProcess):
        step.resume()


def publish_broken(repository: Path, model: str) -> None:
    with releases.changing(repository) as staging:
        decide, _ = releases.clone(ensembles.current(repository, model), staging)
        (decide.with_suffix(f".{HEAVY[model]}") / GRAPH_FILE).write_bytes(b"cut short")
        try:
            releases.install([decide], repository)
        except ModelError as error:
            print(f"  export: {error}")


def run(model: str, repository: Path) -> None:
    def compare(what: str, url: str, fault: Callable[[], None] = lambda: None) -> None:
        started = time.monotonic()
        given = answers(model, url, fault)
        same = sum(one == other for one, other in zip(given, expected, strict=True))
        seconds = time.monotonic() - started
        print(f"{model}, {what}: {same} of {len(given)} images answered as before, in {seconds:.0f} s", flush=True)

    with serving(repository) as (url, server):
        expected = answers(model, url)
        assert all(records and not records[0].get("error") for records in expected)
        compare("a paused step", url, partial(pause_step, server, model))
        compare("a broken release", url, partial(publish_broken, repository, model))
    publish_broken(repository, model)  # With no server to refuse it, this becomes the current release.
    with serving(repository) as (url, _):
        compare("a start on a broken release", url)


def main(models: list[str]) -> None:
    for model in models or HEAVY:
        with tempfile.TemporaryDirectory() as scratch:
            run(model, Path(shutil.copytree(exported(model), Path(scratch, "line 2", "repository"))))


if __name__ == "__main__":
    main(sys.argv[1:])
