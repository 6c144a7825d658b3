"""The rejection score: what each pass counts, when the second one runs, and the threshold. Only NumPy here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from ...core.classifier import ClassifierSettings, Scale
from ...evaluation import calibration

# The parts of the standardised signals in a pass's score. Chosen on spare CIFAR10 and TinyImageNet training images.
MIX = np.array([0.4, 0.2, 0.4, 0.0])
SCRATCH_MIX = np.array([0.8, 0.2, 0.0, 0.0])  # For a first pass whose features have only ever seen these classes.
NEARNESS_ONLY = np.array([0.0, 0.5, 0.5, 0.0])
# Floors for their spreads, which keep near-identical images from turning rounding noise into a signal.
LEAST_SPREADS = (0.05, 0.005, 0.01, 0.01)
SOFTMAX = Scale((0.0, 0.0, 0.0, 1.0), 0.0)

SHARES = (0.25, 0.5)
SURE = 1.3  # Standard errors by which the prompted pass must help before it counts.
MOVES = 3.0  # The second pass runs at least this many of its usual moves from the threshold ...
LOSS = 0.001  # ... and further, until skipping it costs no more AUROC than this.
TIE = 1e-3  # Tied scores are accepted on every runtime.


@dataclass(frozen=True)
class Passes:
    """The signals [n, 4] of some images."""

    plain: np.ndarray
    prompted: np.ndarray


Trials = Sequence[tuple[Passes, Passes]]  # Known images, and unknown ones.


def standardised(signals: np.ndarray, mix: np.ndarray) -> Scale:
    weights = mix / np.maximum(signals.std(axis=0), LEAST_SPREADS)
    return Scale(weights.tolist(), -float(signals.mean(axis=0) @ weights))


def threshold_for(scores: np.ndarray, accept: float) -> float:
    """The score that `accept` of new images like these reach."""
    return -calibration.upper_threshold(-scores, accept) - TIE * min(1.0, 10 * float(scores.std()) + TIE)


def served(settings: ClassifierSettings, passes: Passes) -> np.ndarray:
    plain = settings.plain(passes.plain)
    return np.where(settings.in_doubt(plain), settings.combine(plain, settings.prompted(passes.prompted)), plain)


def gain(settings: ClassifierSettings, trials: Trials) -> tuple[float, float]:
    """The AUROC that the prompted pass adds, and its standard error (DeLong), as means over the trials."""
    gains, variances = [], []
    for trial in trials:
        with_it, without = (
            _placements(*(served(s, side) for side in trial)) for s in (settings, replace(settings, share=0))
        )
        moved = [after - before for after, before in zip(with_it, without, strict=True)]
        gains.append(moved[0].mean())
        # One more image that moves a little, so that a handful which happen to agree do not look certain.
        variances.append(sum((side.var() + 0.01 / len(side)) / len(side) for side in moved))
    return float(np.mean(gains)), float(np.sqrt(np.sum(variances))) / len(trials)


def calibrate(
    settings: ClassifierSettings,
    known: Passes,
    trials: Trials,
    accept: float,
    share: float | None,
    first: np.ndarray = MIX,
) -> tuple[ClassifierSettings, tuple[float, float] | None]:
    """Fill in the score and threshold. Also returns the best `gain` that the prompted pass showed, used or not."""
    settings, best = replace(settings, plain=standardised(known.plain, first), vote=0.0, doubt=None), None
    candidates = [
        replace(settings, prompted=standardised(known.prompted, mix), share=part)
        for part in (SHARES if share is None else [share])
        for mix in (MIX, NEARNESS_ONLY)
    ]
    settings = candidates[0]
    if trials and share != 0:
        settings = max(candidates, key=lambda candidate: gain(candidate, trials)[0])
        best = gain(settings, trials)
    if share is None and not (best and best[0] > SURE * best[1]):
        settings = replace(settings, share=0.0)
    if settings.share:
        full = served(settings, known)
        centre, reach = threshold_for(full, accept), MOVES * float((full - settings.plain(known.plain)).std()) + 0.05
        settings = replace(settings, doubt=(centre - reach, centre + reach))
        while best and reach < 100 and gain(settings, trials)[0] < best[0] - LOSS:
            reach *= 1.2
            settings = replace(settings, doubt=(centre - reach, centre + reach))
    return replace(settings, threshold=threshold_for(served(settings, known), accept)), best


def as_in_the_paper(settings: ClassifierSettings, known: Passes, accept: float) -> ClassifierSettings:
    """Algorithm 2: the prompted pass alone answers. The paper names no score, so it is that pass's softmax."""
    settings = replace(settings, plain=SOFTMAX, prompted=SOFTMAX, share=1.0, vote=1.0, doubt=None)
    return replace(settings, threshold=threshold_for(served(settings, known), accept))


def _placements(known: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the share of the other side that it is rightly ordered against."""
    ranks = stats.rankdata(np.concatenate([known, unknown]))
    below_known, below_unknown = (
        ranks[: len(known)] - stats.rankdata(known),
        ranks[len(known) :] - stats.rankdata(unknown),
    )
    return below_known / len(unknown), 1 - below_unknown / len(known)
