"""PyTorch, the embedded runner and Triton on the same 200 real images: 160 to classify and 40 to inspect."""

from collections.abc import Sequence

from looktwice.client import Classification, Client, Embedded, Finding
from looktwice.core.imaging import masks
from looktwice.evaluation.pairs import read_pairs
from looktwice.export.exporter import export
from looktwice.serve.server import serve
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.matcher.default import default_checkpoint

from . import common
from .open_set import cifar_checkpoint


def compare_labels(name: str, expected: Sequence[Classification], answers: Sequence[object]) -> None:
    pairs = [(a, b) for a, b in zip(expected, answers, strict=True) if isinstance(b, Classification)]
    gap = max(abs(a.score - b.score) for a, b in pairs)
    same = sum((a.label, a.best_class) == (b.label, b.best_class) for a, b in pairs)
    print(f"{name}: {same} of {len(expected)} verdicts agree, scores within {gap:.1e}")


def compare_masks(name: str, expected: Sequence[Finding], answers: Sequence[Finding]) -> None:
    pairs = list(zip(expected, answers, strict=True))
    overlaps = [masks.iou(a.mask, b.mask) for a, b in pairs if a.mask is not None and b.mask is not None]
    print(
        f"{name}: {sum(a.found == b.found for a, b in pairs)} of {len(pairs)} verdicts agree, confidences within "
        f"{max(abs(a.confidence - b.confidence) for a, b in pairs):.1e}, "
        f"{len(overlaps)} masks at IoU >= {min(overlaps):.4f}"
    )


def main() -> None:
    photographs = sorted((common.data("classes") / "cifar10" / "test").glob("*/*"))[::12][:160]
    table = read_pairs(common.data("defects") / "test" / "pairs.csv")
    pairs = [pair for start in range(0, 420, 21) for pair in table[start : start + 2]]
    classifier = Checkpoint.load(cifar_checkpoint()).decider()
    labels = classifier.classify([classifier.prepare(path) for path in photographs])
    inspect = common.inspect_with(default_checkpoint().decider())
    findings = [inspect(pair.query, supports=[(pair.support, pair.support_mask)]).findings[0] for pair in pairs]
    if not (repository := common.WORK / "parity").exists():
        export({"classify": Checkpoint.load(cifar_checkpoint()), "inspect": default_checkpoint()}, repository)
    with serve(repository) as server:
        # PyTorch saw batches of 8 and Embedded sees batches of 1; Triton batches the 16 in flight as they come.
        for name, runner in (
            ("embedded", Embedded(repository)),
            ("Triton", Client(server.url, in_flight=16)),
        ):
            compare_labels(f"classify, {name}", labels, list(runner.classify_many(photographs)))
            answers = [runner.inspect(pair.query, [(pair.support, pair.support_mask)]).findings[0] for pair in pairs]
            compare_masks(f"inspect, {name}", findings, answers)


if __name__ == "__main__":
    main()
