"""One-shot findings that keep their masks and factors whatever the verdict, so that any threshold can be tried."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .images import Source
from .results import GENERAL, TRAINED, Finding, Inspection

Inspect = Callable[..., Inspection]  # `Client.inspect` or `Embedded.inspect`.


class Explainer:
    """Threshold 0 makes a model return every mask, but also stops its cascade at the first segmenter."""

    def __init__(self, inspect: Inspect, threshold: float | None = None, segmenter: str | None = None) -> None:
        self._inspect, self._threshold, self._segmenter = inspect, threshold, segmenter
        self._own: dict[tuple[str, int], float] = {}  # By segmenter and number of good images.

    def __call__(self, query: Source, **examples: Any) -> list[Finding]:
        """`found`, `threshold` and `segmenter` are as they would be served."""
        first = self._ask(query, self._segmenter, examples)
        if self._segmenter or first[0].segmenter == GENERAL or all(finding.found for finding in first):
            return first
        return [a if a.found else b for a, b in zip(first, self._ask(query, GENERAL, examples), strict=True)]

    def _ask(self, query: Source, segmenter: str | None, examples: dict[str, Any]) -> list[Finding]:
        findings = self._inspect(query, **examples, threshold=0.0, both_passes=True, segmenter=segmenter).findings
        key, level = (findings[0].segmenter, len(examples.get("good", ()))), self._threshold
        if level is None and key not in self._own:
            alone = TRAINED if key[0] == TRAINED else segmenter
            self._own[key] = self._inspect(query, **examples, segmenter=alone).findings[0].threshold
        level = self._own[key] if level is None else level
        return [replace(finding, threshold=level, found=finding.confidence >= level) for finding in findings]
