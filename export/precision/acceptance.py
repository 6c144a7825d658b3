"""Accept a lower precision only if it answers as FP32 does on the user's own images."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.classifier import Classifier, ClassifierSettings
from ...core.errors import InputError, ModelError
from ...core.imaging import folders, images, masks
from ...core.inspection import differences, enrolled, instances
from ...core.inspection.encoding import Query
from ...core.inspection.inspector import Inspector
from ...core.inspection.reverse_look import Matches
from ...core.inspection.settings import ProductSettings
from ...core.progress import track
from ...core.runtime.graphs import Run, scores
from ...core.store.manifest import Manifest
from ...core.store.repository import Settings, make_decider, read_settings
from ...dataset.examples import Support, make_request
from ...dataset.reading import read_product

LEAST_IMAGES = 10
MOST_IMAGES = 200
CALIBRATING = 12
MOST_INSPECTED = 40
# Root-mean-square differences. A classifier's known images spread by about 1, which this much noise widens by 0.5%.
# A good part's logits spread by 0.75.
SCORE_TOLERANCE = 0.1
LOGIT_TOLERANCE = 0.25
LEAST_MASK_IOU = 0.9
CLEAR = 3  # A verdict or a label is clear when it is this many tolerances from changing.

Check = dict[str, float]
Shift = float | np.ndarray  # For a classifier's score, or for the logit of each enrolled defect.


@dataclass(frozen=True)
class Samples:
    calibrating: Sequence[Path]  # These set the scales of INT8 ...
    paths: Sequence[Path]  # ... and these check it.
    support: Support  # A marked defect if the folder is a product, and otherwise the middle of an image.


def choose(folder: Path) -> Samples:
    """From a product, or from any folder of images."""
    try:
        product = read_product(folder)
    except InputError:
        product = []
    paths = [sample.path for sample in product] or folders.expand([folder])
    if len(paths) < LEAST_IMAGES:
        raise InputError(f"{folder} has {len(paths)} images, and checking a precision takes {LEAST_IMAGES}")
    if marked := next((sample for sample in product if sample.shapes), None):
        support = Support(marked.path, masks.union(marked.load()[1].values()))
    else:
        with images.naming(paths[0]):
            height, width = images.size(paths[0])
        support = Support(paths[0], masks.Box(width * 3 // 7, height * 3 // 7, width // 7 + 1, height // 7 + 1))
    drawn = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:MOST_IMAGES]]
    count = min(CALIBRATING, len(drawn) // 3)
    return Samples(drawn[:count], drawn[count:], support)


def feeds(document: Manifest, run: Run, samples: Samples) -> dict[str, list[Mapping[str, np.ndarray]]]:
    """Some of what each heavy graph is given while it answers the calibrating images."""
    given = defaultdict(list)

    def recording(graph: str, inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        if graph in document["profiles"]:
            given[graph].append(inputs)
        return run(graph, inputs)

    decider = make_decider(document, recording)
    request = make_request([samples.support], segmenter="general")
    for path in track(samples.calibrating, "Calibrating"):
        with images.naming(path):
            if isinstance(decider, Classifier):
                decider.classify([decider.prepare(path)], both_passes=bool(decider.settings.share))
            else:
                decider.inspect(path, request)
    # Large frames have many tiles. Keep about two calls an image, evenly spread.
    return {graph: calls[:: 1 + len(calls) // (2 * CALIBRATING + 1)] for graph, calls in given.items()}


def accept(document: Manifest, full: Run, reduced: Run, samples: Samples) -> Manifest:
    """The entries of the manifest that a lower precision changes. Raises if the precision is not good enough."""
    refusal = f"{document['model']} answers your images differently in {document['precision']}"
    advice = "Export it with --precision fp32"
    deciders: list[Any] = [make_decider(document, run) for run in (full, reduced)]
    compare = _compare_classifiers if document["task"] == "classify" else _compare_inspectors
    try:
        shift, checks = compare(deciders[0], deciders[1], samples)
    except ModelError as error:  # An overflow ends as NaN or infinity.
        raise ModelError(f"{refusal}: {error}. {advice}") from error
    if faults := [fault for check in checks.values() for fault in _faults(check)]:
        raise ModelError(f"{refusal}: {'; '.join(faults)}. {advice}")
    return {
        "settings": asdict(shifted(read_settings(document), shift)),
        "precision_shift": np.asarray(shift).tolist(),
        "parity": document["parity"] | {"own_images": checks},
    }


def shifted(settings: Settings, shift: Shift) -> Settings:
    """Settings that give the same verdicts as before, once every score has risen by `shift`."""
    if not np.any(shift):
        return settings
    if isinstance(settings, ClassifierSettings):
        plain = replace(settings.plain, offset=settings.plain.offset - float(shift))
        prompted = replace(settings.prompted, offset=settings.prompted.offset - float(shift))
        return replace(settings, plain=plain, prompted=prompted)
    return replace(settings, product=settings.product and settings.product.shifted(shift))


def _faults(check: Check) -> Iterator[str]:
    if check["difference"] > check["limit"]:
        yield f"scores move by {check['difference']:.2g}, and the limit is {check['limit']}"
    if check["clear_flips"]:
        yield f"{check['clear_flips']} clear verdicts change"
    if check.get("clearly_renamed", 0) > check["answers"] // 100:
        yield f"{check['clearly_renamed']} clear labels change"
    elif check.get("renamed", 0) > 1 + check["answers"] // 20:
        yield f"{check['renamed']} of {check['answers']} labels change"
    if "mask_iou" in check and check["mask_iou"] < LEAST_MASK_IOU:
        yield f"masks agree at IoU {check['mask_iou']:.2f}, and the limit is {LEAST_MASK_IOU}"


def _agreement(full: np.ndarray, reduced: np.ndarray, thresholds: Any, limit: float) -> Check:
    """A verdict may change only for a score that lay within the rounding of its threshold anyway."""
    flipped = (full >= thresholds) != (reduced >= thresholds)
    clear = np.abs(full - thresholds) > CLEAR * limit
    return {
        "answers": full.size,
        "difference": float(np.sqrt(np.mean((reduced - full) ** 2))),
        "limit": limit,
        "flips": int(flipped.sum()),
        "clear_flips": int((flipped & clear).sum()),
    }


def _bias(changes: np.ndarray) -> float:
    """The mean change, or 0 if it lies within two standard errors of 0."""
    if changes.size < 2:
        return 0.0
    standard_error = changes.std(ddof=1) / np.sqrt(changes.size)
    return float(changes.mean()) if abs(changes.mean()) > 2 * standard_error else 0.0


def _compare_classifiers(full: Classifier, reduced: Classifier, samples: Samples) -> tuple[Shift, dict[str, Check]]:
    settings = full.settings
    prepared = []
    for path in samples.paths:
        with images.naming(path):
            prepared.append(full.prepare(path))
    expected, given = (
        classifier.classify(prepared, both_passes=bool(settings.share))
        for classifier in track([full, reduced], "Checking")
    )
    before = np.array([answer.score for answer in expected])
    after = np.array([answer.score for answer in given])
    bias = _bias((after - before)[before >= settings.threshold])
    # Far below the threshold scores spread widely, and a difference there changes nothing.
    floor = settings.threshold - 2
    check = _agreement(before.clip(min=floor), (after - bias).clip(min=floor), settings.threshold, SCORE_TOLERANCE)

    # Labels are held to the same rule as verdicts: any rounding can tip a tie between two classes.
    margins = [
        _label_margin(full, pixels)
        for pixels, old, new in zip(prepared, expected, given, strict=True)
        if old.known and old.best_class != new.best_class
    ]
    check["renamed"] = len(margins)
    check["clearly_renamed"] = sum(margin > CLEAR * SCORE_TOLERANCE for margin in margins)
    check["recalibrated_by"] = bias
    return bias, {"scores": check}


def _label_margin(classifier: Classifier, pixels: np.ndarray) -> float:
    """By how many logits the best class leads the next: in the first pass or in the vote, whichever is closer."""

    def logits(prompt: int) -> np.ndarray:
        inputs = {"pixels": pixels[None], "prompt": np.array([prompt], np.int32)}
        return scores(classifier.run("classify", inputs), "logits")[0]

    first = logits(0)
    vote = classifier.settings.vote
    voted = (1 - vote) * first + vote * logits(int(first.argmax()) + 1)
    return min(float(np.ptp(np.sort(each)[-2:])) for each in (first, voted))


def _compare_inspectors(full: Inspector, reduced: Inspector, samples: Samples) -> tuple[Shift, dict[str, Check]]:
    paths = samples.paths[:MOST_INSPECTED]
    checks = {"one_shot": _compare_one_shot(full, reduced, paths, samples.support)}
    product = full.settings.product
    if not product:
        return 0.0, checks
    before, reverse_before = _enrolled_logits(full, product, paths)
    after, reverse_after = _enrolled_logits(reduced, product, paths)
    thresholds = instances.logit(np.array([*product.thresholds.values()]))
    good = (before < thresholds).all(axis=1)
    biases = np.array([_bias(channel) for channel in (after - before)[good].T])
    checks["enrolled"] = _agreement(before, after - biases, thresholds, LOGIT_TOLERANCE)
    checks["enrolled"]["recalibrated_by"] = float(np.abs(biases).max())
    if product.whole_part and product.whole_part.reverse:
        threshold = instances.logit(min(product.whole_part.thresholds.values()))
        floor = threshold - 2  # Far below its threshold this logit is noisy, and a difference there changes nothing.
        clipped = reverse_before.clip(min=floor), reverse_after.clip(min=floor)
        checks["reverse_look"] = _agreement(*clipped, threshold, LOGIT_TOLERANCE)
    return biases, checks


def _compare_one_shot(full: Inspector, reduced: Inspector, paths: Sequence[Path], support: Support) -> Check:
    request = make_request([support], segmenter="general", threshold=0.0)
    pairs = []
    for path in track(paths, "Checking"):
        with images.naming(path):
            pairs.append([inspector.inspect(path, request).findings[0] for inspector in (full, reduced)])
    threshold = full.settings.gates["default"].threshold
    before, after = instances.logit(np.array([[finding.p_forward for finding in pair] for pair in pairs])).T
    check = _agreement(before, after, instances.logit(threshold), LOGIT_TOLERANCE)
    # A mask under the threshold is never shown, and outlines noise.
    overlaps = [masks.iou(old.mask, new.mask) for old, new in pairs if old.confidence >= threshold]
    check["masks"] = len(overlaps)
    if overlaps:
        check["mask_iou"] = float(np.median(overlaps))
    return check


def _enrolled_logits(
    inspector: Inspector, product: ProductSettings, paths: Sequence[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """Each defect's highest logit, as [images, defects], and the reverse look's logits if the product has one."""
    reverse = product.whole_part and product.whole_part.reverse
    peaks, confidences = [], []
    for path in track(paths, "Checking the enrolled defects"):
        with images.naming(path):
            encoded = Query(inspector.run, path).encoded(product.scale, inspector.settings.window)
            peaks.append(enrolled.score_maps(encoded, product.controls).peaks)
            if reverse:
                confidences.append(differences.confidence(reverse.score(Matches.of(encoded))))
    return np.array(peaks), instances.logit(np.array(confidences))
