"""Throughput and latency beside the stock and eager peers, on an idle machine. Draws out/benchmarks/speed.png.

With --prepare, it only builds the models and measures their accuracy, which needs no idle machine.
"""

import random
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from matplotlib.figure import Figure
from onnx import TensorProto, helper, numpy_helper
from sklearn.metrics import roc_auc_score

from looktwice.client import Classification, Embedded
from looktwice.core.classifier import ClassifierSettings
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import open_release
from looktwice.dataset.examples import make_request
from looktwice.evaluation.rates import summarise
from looktwice.serve.server import serve

from . import common, interfaces
from .perf_analyzer import Point, Request, measure, tensor
from .speed_peers import FOLDER, Layout, ours, serve_peer, stock_graph
from .splits import splits
from .trials import row

CURVES: dict[tuple[str, str], list[Point]] = {}


def traffic() -> list[tuple[Path, bool]]:
    """CIFAR10 test images, four in five of them known."""
    split, rng = splits("cifar10")[0], random.Random(0)
    known, unknown = ([path for paths in side.values() for path in paths] for side in (split.known, split.unknown))
    mixed = [(path, True) for path in known] + [(path, False) for path in rng.sample(unknown, len(known) // 4)]
    return rng.sample(mixed, len(mixed))


def scored(precision: str) -> np.ndarray:
    """For each image of the traffic, its score over both passes and its first pass's. Computed once."""
    if not (file := FOLDER / f"scores-{precision}.npy").exists():
        given = Embedded(ours("classify", precision)).classify_many((path for path, _ in traffic()), both_passes=True)
        np.save(file, np.array([(a.score, a.plain_score) for a in given if isinstance(a, Classification)]))
    return np.load(file)


def accuracy() -> None:
    known = np.array([is_known for _, is_known in traffic()])
    row("precision", "AUROC, both passes", "as served", "% with a second pass", "% of known accepted")
    for precision in ("fp32", "int8"):
        release = manifest.read(ensembles.current(ours("classify", precision), "classify"), "release")
        settings, (both, plain) = ClassifierSettings.from_json(release["settings"]), scored(precision).T
        served = np.where(again := settings.in_doubt(plain), both, plain)
        shares = again.mean(), (served[known] >= settings.threshold).mean()
        row(precision, *100 * np.array([roc_auc_score(known, both), roc_auc_score(known, served), *shares]))
    if not (out := FOLDER / "pairs-int8").exists():
        pairs = common.data("defects") / "test" / "pairs.csv"
        common.looktwice("evaluate", pairs, "--repository", ours("inspect", "int8"), "--out", out)
    for name, outcomes in (("fp32", common.pair_outcomes("test")), ("int8", common.read_outcomes(out))):
        print(f"inspect, {name}: PES {summarise(outcomes)[-1]['pes']['value']:.3f}")


def record(task: str, name: str, url: str, requests: Sequence[Request], levels: Sequence[int], seconds: float) -> float:
    """Print each concurrency's row, and return the best throughput."""
    points = CURVES[task, name] = [measure(url, task, requests, level, seconds) for level in levels]
    for point in points:
        row(task, name, point.concurrency, point.throughput, *(f"{each:.0f}" for each in point.milliseconds))
    return max(point.throughput for point in points)


def peer(task: str, kind: str, layouts: Sequence[Layout], requests: Sequence[Request], seconds: float) -> float:
    """The best throughput of its best layout."""
    best = []
    for layout in layouts:
        with serve_peer(task, kind, layout) as server:
            levels = [1] * (layout == layouts[0]) + [max(4, 2 * layout.batch)]
            best.append(record(task, f"{kind}, {layout}", server.url, requests, levels, seconds))
    return max(best)


def bare(repository: Path, task: str, answer: Callable[[Any, Path], object], paths: Sequence[Path]) -> float:
    """Images a second for the very graph calls that these requests make, replayed with nothing else."""
    decider, calls = open_release(ensembles.current(repository, task)), []
    run = decider.run

    def recording(graph: str, inputs: Any) -> Any:
        calls.append((graph, inputs))
        return run(graph, inputs)

    decider.run = recording
    answer(decider, paths[0])
    calls.clear()
    for path in paths:
        answer(decider, path)
    return len(paths) / min(interfaces.seconds(lambda: [run(*call) for call in calls]) for _ in range(3))


def floor(layers: int, tokens: int, width: int = 384) -> float:
    """Milliseconds for a ViT's products, at the rate of this machine's best FP32 matrix product."""
    weights, rows = np.ones((1024, 1024), np.float32), {"x": np.ones((2048, 1024), np.float32)}
    given, got = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph(
        [helper.make_node("MatMul", "xw", "y")], "", given, got, [numpy_helper.from_array(weights, "w")]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    session, times = onnxruntime.InferenceSession(model.SerializeToString()), []
    for _ in range(20):
        started = time.perf_counter()
        session.run(None, rows)
        times.append(time.perf_counter() - started)
    return 1000 * layers * (24 * tokens * width**2 + 4 * tokens**2 * width) / (2 * 2048 * 1024**2 / min(times))


def compare(task: str, name: str, served: float, peers: dict[str, float], graphs: float | None = None) -> None:
    ratios = ", ".join(f"{served / rate:.2f}x {kind}" for kind, rate in peers.items())
    print(
        f"{task}, {name}: {ratios}" + (f", {served / graphs:.0%} of the bare graphs' {graphs:.1f}/s" if graphs else "")
    )


def classify() -> None:
    paths = [path for path, _ in traffic()[:400]]
    requests = [{"IMAGE": tensor(path.read_bytes())} for path in paths]
    layouts = Layout(1), Layout(1, 8), Layout(2)
    peers = {kind: peer("classify", kind, layouts, requests, 2) for kind in ("stock", "eager")}
    for precision in ("fp32", "int8"):
        with serve(repository := ours("classify", precision)) as server:
            served = record("classify", precision, server.url, requests, (1, 4, 16), 2)
            both = [request | {"BOTH_PASSES": [True]} for request in requests]
            forced = record("classify", f"{precision}, both passes", server.url, both, [4], 2)
        graphs = bare(
            repository, "classify", lambda decider, path: decider.classify([decider.prepare(path)]), paths[:150]
        )
        compare("classify", precision, served, peers, graphs)
        compare("classify", f"{precision}, both passes", forced, peers)
    print(f"classify: the FP32 floor is {floor(12, 257):.0f} ms a pass")


def inspections(product: str, defect: str) -> tuple[Path, Path, list[Path], list[Path]]:
    """A support and its mask; queries of which one in five is defective; and defective ones."""
    root = common.data("defects") / "test" / product
    good, (support, *broken) = (sorted((root / "images" / name).iterdir()) for name in ("good", defect))
    mixed = [path for index in range(8) for path in (*good[4 * index : 4 * index + 4], broken[index])]
    return support, root / "masks" / defect / f"{support.stem}.png", mixed, broken


def asking(support: Path, mask: Path, queries: Sequence[Path], fresh: bool = False) -> list[Request]:
    """A `fresh` support has bytes after its end that make it new to the cache each time."""
    return [
        {
            "IMAGE": tensor(query.read_bytes()),
            "SUPPORT": tensor(support.read_bytes() + str(number).encode() * fresh),
            "SUPPORT_MASK": tensor(mask.read_bytes()),
        }
        for number, query in enumerate([*queries] * (5 if fresh else 1))
    ]


def inspect() -> None:
    support, mask, mixed, broken = inspections("bottle", "broken_small")
    requests, tiled = asking(support, mask, mixed), asking(*inspections("ball_screw", "pitting")[:3])
    peers = {
        kind: peer("inspect", kind, (Layout(1), Layout(2)), requests, s) for kind, s in (("stock", 6), ("eager", 9))
    }
    with serve_peer("inspect", "stock", Layout(2)) as server:
        stock_tiled = record("inspect", "stock, tiled", server.url, tiled, [2], 6)
    request = make_request([(support, mask)])
    for precision in ("fp32", "int8"):
        with serve(repository := ours("inspect", precision)) as server:
            rates = {
                name: record("inspect", precision + name, server.url, sent, levels, 4)
                for name, sent, levels in (
                    ("", requests, (1, 4, 16)),
                    (", all defective", asking(support, mask, broken), (1, 4, 16) if precision == "fp32" else [4]),
                    (", first-time support", asking(support, mask, mixed, fresh=True), [4]),
                    (", tiled", tiled, [2]),
                )
            }
        graphs = bare(repository, "inspect", lambda decider, path: decider.inspect(path, request), mixed[:15])
        for name, rate in rates.items():
            against = {"stock": stock_tiled} if name == ", tiled" else peers
            compare("inspect", precision + name, rate, against, None if name else graphs)
    print(f"inspect: the FP32 floor is {floor(10, 37 * 37 + 1):.0f} ms a tile of 512 px")


def draw() -> None:
    figure = Figure((12, 5), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2), ("classify", "inspect"), strict=True):
        for (each, name), points in CURVES.items():
            if each == task:
                axes.plot([p.throughput for p in points], [p.milliseconds[0] for p in points], "o-", label=name)
        axes.set(title=task, xlabel="images a second", ylabel="median latency, ms", yscale="log", xlim=0)
        axes.legend(fontsize="small")
    figure.savefig(common.WORK / "speed.png", dpi=100)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for task in ("inspect", "classify"):
        ours(task)
        stock_graph(task)
    accuracy()
    interfaces.prepare()
    if "--prepare" not in sys.argv:
        row("task", "variant", "concurrency", "images/s", "p50, ms", "p95", "p99")
        classify()
        inspect()
        draw()
        interfaces.main()


if __name__ == "__main__":
    main()
