"""Repositories to measure: ours in FP32 and INT8, and the stock and eager peers with the same weights."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from looktwice.core.store import ensembles
from looktwice.core.store.repository import GRAPH_FILE
from looktwice.export import configs, tracing
from looktwice.serve.server import Server, serve
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.matcher.default import default_checkpoint

from . import common
from .open_set import cifar_checkpoint
from .splits import splits

HEAVY = {"classify": "classify", "inspect": "encode"}
FOLDER = common.WORK / "speed"


@dataclass(frozen=True)
class Layout:
    """How a peer spends two cores."""

    instances: int
    batch: int = 1

    def __str__(self) -> str:
        return f"{self.instances} x {2 // self.instances} threads, batch {self.batch}"


def checkpoint(task: str) -> Path:
    if task == "classify":
        return cifar_checkpoint()
    if not (FOLDER / "default").exists():
        default_checkpoint().save(FOLDER / "default")
    return FOLDER / "default"


def ours(task: str, precision: str = "fp32") -> Path:
    """INT8 is calibrated and checked on training images."""
    if (task, precision) == ("inspect", "fp32"):
        return common.repository()
    repository, images = FOLDER / f"{task}-{precision}", common.data("defects") / "fit" / "bottle"
    if not (repository / "models" / task).exists():
        with tempfile.TemporaryDirectory() as sample:
            for paths in splits("cifar10")[0].training.values() if task == "classify" else ():
                images = Path(sample)
                for path in paths[:20]:
                    shutil.copy(path, images)
            checked = ["--precision", precision, "--images", images] if precision != "fp32" else []
            common.looktwice("export", checkpoint(task), "--out", repository, *checked)
    return repository


def stock_graph(task: str) -> Path:
    if not (file := FOLDER / f"{task}-stock.onnx").exists():
        loaded = Checkpoint.load(checkpoint(task))
        for module in loaded.network.modules():
            module._forward_pre_hooks.clear()  # Our shortcut through the last layer.
        tracing.save(tracing.trace(loaded.graphs()[HEAVY[task]], fuse=False), file)
    return file


@contextmanager
def serve_peer(task: str, kind: str, layout: Layout) -> Iterator[Server]:
    """`kind` is "stock" or "eager"."""
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(shutil.copytree(ours(task), Path(scratch, "peer")))
        decide = ensembles.current(repository, task)
        heavy, threads = decide.with_suffix(f".{HEAVY[task]}"), 2 // layout.instances
        shutil.copy(stock_graph(task), heavy / GRAPH_FILE)
        shutil.copy(Path(__file__).with_name("peer_model.py"), decide / "1" / "model.py")
        shutil.rmtree(decide / "1" / "looktwice")
        eager = {"checkpoint": str(checkpoint(task)), "threads": threads} if kind == "eager" else None
        (decide / "eager.json").write_text(json.dumps(eager))
        (decide / "batch.json").write_text(json.dumps(layout.batch))
        config = ensembles.read_config(heavy)
        config.instance_group[0].count = layout.instances
        config.parameters["intra_op_thread_count"].string_value = str(threads)
        configs.write(heavy, config)
        with serve(repository, check_answers=False) as server:
            yield server
