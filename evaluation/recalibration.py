"""A release's settings with new thresholds. Nothing is retrained or traced."""

from dataclasses import replace

import numpy as np

from ..core.classifier import ClassifierSettings
from ..core.inspection.settings import InspectorSettings
from ..core.results import TRAINED


def with_threshold(settings: ClassifierSettings, threshold: float) -> ClassifierSettings:
    """A classifier's. Its second pass then runs round the new threshold too."""
    doubt, moved = settings.doubt, threshold - settings.threshold
    return replace(settings, threshold=threshold, doubt=doubt and [doubt[0] + min(0, moved), doubt[1] + max(0, moved)])


def with_gate(settings: InspectorSettings, segmenter: str, name: str, good: int, threshold: float) -> InspectorSettings:
    """`threshold` is for requests with `good` good images. That for other numbers moves by as much."""
    gates = settings.cascade[segmenter]
    gate = gates[name]
    shift = threshold - gate.threshold_for(good)
    alone, informed = np.clip(np.array([gate.threshold, gate.informed_threshold]) + shift, 0, 1).tolist()
    gates = {**gates, name: replace(gate, threshold=alone, informed_threshold=informed)}
    return replace(settings, trained_gates=gates) if segmenter == TRAINED else replace(settings, gates=gates)


def with_margin(settings: InspectorSettings, margin: float) -> InspectorSettings:
    """Every enrolled threshold, raised by `margin` as a logit."""
    assert settings.product
    return replace(settings, product=replace(settings.product.shifted(margin), calibrated=True))
