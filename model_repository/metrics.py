"""What an operator watches, on Triton's Prometheus port."""

import threading
from typing import Any

import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from ..core.errors import DroppedError, LooktwiceError, QueueFullError, UnknownExamplesError
from ..core.results import Classification, Inspection

COUNTERS = {
    "answers": "Requests by verdict: known, unknown, pass, fail or error.",
    "classes": "Known images by label.",
    "defects": "Defects found, by name and segmenter. Those of a request's own supports count as support.",
    "passes": "First passes, and the second passes that followed.",
    "support_cache": "Requests with supports, by whether their encodings were at hand.",
    "dropped": "Requests given up, by reason: late (past their timeout) or abandoned (the caller had gone).",
    "refused": "Requests turned away by a full queue.",
}
GAUGES = {"waiting": "Requests that wait for a worker."}
HISTOGRAMS = {
    "score": ("Each image's open-set score.", [-12, -8, -6, -4, -3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5, 1, 2]),
    "confidence": (
        "Each image's highest defect confidence.",
        [0.01, 0.05, *(n / 10 for n in range(1, 10)), 0.95, 0.99],
    ),
}


class Metrics:
    """Labelled by model and not by release, so that a rate carries on through an update."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._families: dict[str, Any] = {}
        self._metrics: dict[tuple[str, ...], Any] = {}
        self._waiting = 0
        self._lock = threading.Lock()
        family = triton.MetricFamily
        try:
            for name, text in COUNTERS.items():
                self._families[name] = family(f"looktwice_{name}_total", text, family.COUNTER)
            for name, text in GAUGES.items():
                self._families[name] = family(f"looktwice_{name}", text, family.GAUGE)
            for name, (text, _) in HISTOGRAMS.items():
                self._families[name] = family(f"looktwice_{name}", text, family.HISTOGRAM)
        except triton.TritonModelException:  # The server runs with its metrics off.
            self._families.clear()

    def record(self, name: str, value: float = 1, **labels: str) -> None:
        """Add `value` to a counter or a gauge, or put it into a histogram. Threads may call this at once."""
        with self._lock:
            if not self._families or (name not in HISTOGRAMS and not value):
                return
            key = (name, *labels.values())
            if key not in self._metrics:
                buckets: Any = {"buckets": HISTOGRAMS[name][1]} if name in HISTOGRAMS else {}
                self._metrics[key] = self._families[name].Metric(labels={"model": self._model, **labels}, **buckets)
            if name in HISTOGRAMS:
                self._metrics[key].observe(value)
            else:
                self._metrics[key].increment(value)

    def waiting(self, count: int) -> None:
        """By its change, because two releases of one model share the gauge."""
        self.record("waiting", count - self._waiting)
        self._waiting = count

    def failed(self, error: LooktwiceError) -> None:
        if isinstance(error, DroppedError):
            self.record("dropped", reason="late" if error.late else "abandoned")
        elif isinstance(error, QueueFullError):
            self.record("refused")
        elif not isinstance(error, UnknownExamplesError):  # That request comes again, with its supports.
            self.record("answers", verdict="error")

    def classified(self, answer: Classification) -> None:
        self.record("answers", verdict="known" if answer.known else "unknown")
        self.record("classes", answer.known, label=answer.best_class)
        self.record("score", answer.score)
        self._passes(1, answer.passes - 1)

    def inspected(self, answer: Inspection, own_names: set[str]) -> None:
        """Only the model's `own_names` become labels, since callers could invent any number of others."""
        self.record("answers", verdict=answer.verdict)
        self.record("confidence", max(finding.confidence for finding in answer.findings))
        self._passes(len(answer.findings), sum(finding.p_reverse is not None for finding in answer.findings))
        for finding in answer.findings:
            name = finding.defect if finding.defect in own_names else "support"
            self.record("defects", finding.found, defect=name, segmenter=finding.segmenter)

    def close(self) -> None:
        """Triton wants each metric gone before its family."""
        with self._lock:
            self._metrics.clear()
            self._families.clear()

    def _passes(self, first: int, second: int) -> None:
        self.record("passes", first, which="first")
        self.record("passes", second, which="second")
