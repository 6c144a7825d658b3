"""Move each kind of model's thresholds. Nothing is retrained or traced."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

import numpy as np
from scipy import optimize

from ..core.classifier import ClassifierSettings
from ..core.errors import InputError
from ..core.inspection.instances import logit, sigmoid
from ..core.inspection.settings import INFORMED, Gate, InspectorSettings
from ..core.results import TRAINED
from ..core.store.repository import Settings

SCORE = "score"  # The name of a classifier's one threshold.
LOWEST_GATE = 1e-6  # At 0, every image would fail.
HIGHEST_GATE = 0.999  # Plain defects score under this.
HIGHEST_LOGIT = 29.0  # An enrolled confidence saturates just over this.
TOO_SURE = "these good images score as high as any defect can, so their threshold would pass everything: check them"


def thresholds(settings: Settings) -> dict[str, float]:
    """Every threshold that a model decides by, under the name that is printed and stored."""
    if isinstance(settings, ClassifierSettings):
        return {SCORE: settings.threshold}
    named = dict(settings.product.thresholds) if settings.product else {}
    for segmenter, gates in settings.cascade.items():
        for name, gate in gates.items():
            named |= {gate_name(segmenter, name, good): gate.threshold_for(good) for good in range(INFORMED + 1)}
    return named


def gate_name(segmenter: str, gate: str, good: int) -> str:
    """Names the threshold of a one-shot request that has `good` good images."""
    count = f"{INFORMED} or more" if good >= INFORMED else str(good)
    return f"{segmenter} segmenter, gate {gate}, {count} good"


def with_threshold(settings: ClassifierSettings, threshold: float) -> ClassifierSettings:
    """The band of scores that get a second pass is widened, so that it lies round the new threshold too."""
    if settings.doubt is None:
        return replace(settings, threshold=threshold)
    low, high = settings.doubt
    moved = threshold - settings.threshold
    return replace(settings, threshold=threshold, doubt=[low + min(0, moved), high + max(0, moved)])


def shift_classifier(settings: ClassifierSettings, shift: float) -> ClassifierSettings:
    """As in all these functions, a positive `shift` lets more images through."""
    return with_threshold(settings, settings.threshold - shift)


def shift_product(settings: InspectorSettings, shift: float) -> InspectorSettings:
    """Raise every enrolled threshold by `shift`, as a logit."""
    assert settings.product
    before = logit(np.array([*settings.product.thresholds.values()]))
    if ((before < HIGHEST_LOGIT) & (before + shift >= HIGHEST_LOGIT)).any():
        raise InputError(TOO_SURE)
    return replace(settings, product=replace(settings.product.shifted(shift), calibrated=True))


def shift_gate(
    settings: InspectorSettings, shift: float, segmenter: str, name: str, good_counts: Sequence[int]
) -> InspectorSettings:
    """Raise a one-shot threshold by `shift`, as a logit, for requests with these numbers of good images.

    A gate has one threshold for no good images and one for many, and interpolates between them. One that had no part
    in these requests was not measured, so it stays as it is.
    """
    gates = settings.cascade[segmenter]
    gate = gates[name]
    measured = ["threshold"] if min(good_counts) < INFORMED else []
    if max(good_counts) > 0:
        measured.append("informed_threshold")

    def moved(logits: float) -> Gate:
        return replace(gate, **{field: _raised(getattr(gate, field), logits) for field in measured})

    typical = median_low(good_counts)
    wanted = _raised(gate.threshold_for(typical), shift)
    if wanted > HIGHEST_GATE:
        raise InputError(TOO_SURE)
    solution = optimize.root_scalar(lambda logits: moved(logits).threshold_for(typical) - wanted, bracket=(-100, 100))
    # Below LOWEST_GATE every shift is a solution, and `shift` is as good as any.
    new = moved(solution.root if wanted > LOWEST_GATE else shift)
    if any(getattr(new, field) > HIGHEST_GATE for field in measured):
        raise InputError(TOO_SURE)
    gates = {**gates, name: new}
    return replace(settings, trained_gates=gates) if segmenter == TRAINED else replace(settings, gates=gates)


def _raised(threshold: float, logits: float) -> float:
    return max(LOWEST_GATE, float(sigmoid(logit(threshold) + logits)))
