"""Accept a lower precision only if it answers as FP32 does on the user's own images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.classifier import Classifier
from ...core.errors import InputError, ModelError
from ...core.imaging import folders, images, masks
from ...core.inspection import enrolled, instances
from ...core.inspection.encoding import Query
from ...core.inspection.inspector import Inspector
from ...core.progress import track
from ...core.runtime.graphs import Run
from ...core.store.manifest import Manifest
from ...core.store.repository import make_decider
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


@dataclass(frozen=True)
class Samples:
    calibrating: Sequence[Path]  # These set the scales of INT8 ...
    paths: Sequence[Path]  # ... and these check it.
    support: Support  # A marked defect if the folder is a product, and otherwise the middle of an image.


def choose(folder: Path) -> Samples:
    try:
        product = read_product(folder)
    except InputError:
        product = []
    paths = [sample.path for sample in product] or folders.expand([folder])
    if len(paths) < LEAST_IMAGES:
        raise InputError(f"{folder} has {len(paths)} images, and checking a precision takes {LEAST_IMAGES}")
    if marked := next((sample for sample in product if sample.defects), None):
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

    decider, request = make_decider(document, recording), make_request([samples.support], segmenter="general")
    for path in track(samples.calibrating, "Calibrating"):
        with images.naming(path):
            if isinstance(decider, Classifier):
                decider.classify([decider.prepare(path)], both_passes=bool(decider.settings.share))
            else:
                decider.inspect(path, request)
    return {graph: each[:: 1 + len(each) // (2 * CALIBRATING + 1)] for graph, each in given.items()}


def accept(document: Manifest, full: Run, reduced: Run, samples: Samples) -> Manifest:
    """The recalibrated `settings`, and how the check went. Raises if the precision is not good enough."""
    deciders: list[Any] = [make_decider(document, run) for run in (full, reduced)]
    compare = _classifiers if document["task"] == "classify" else _inspectors
    settings, checks = compare(document["settings"], deciders, samples)
    for check in checks.values():
        if check["difference"] > check["limit"] or check["clear_flips"] or check.get("mask_iou", 1) < LEAST_MASK_IOU:
            masks_by = f", masks agree at IoU {check['mask_iou']:.2f}" if "mask_iou" in check else ""
            raise ModelError(
                f"{document['model']} answers your images differently in {document['precision']}: scores move by "
                f"{check['difference']:.2g} (the limit is {check['limit']}), {check['clear_flips']} clear verdicts "
                f"change{masks_by}. Export it with --precision fp32"
            )
    return {"settings": settings, "parity": document["parity"] | {"own_images": checks}}


def _agreement(full: np.ndarray, reduced: np.ndarray, thresholds: Any, limit: float) -> dict[str, float]:
    """A verdict may change only for a score that lay within the rounding of its threshold anyway."""
    flipped = (full >= thresholds) != (reduced >= thresholds)
    return {
        "answers": full.size,
        "difference": float(np.sqrt(np.mean((reduced - full) ** 2))),
        "limit": limit,
        "flips": int(flipped.sum()),
        "clear_flips": int((flipped & (np.abs(full - thresholds) > 3 * limit)).sum()),
    }


def _bias(differences: np.ndarray) -> float:
    """The mean difference, if it is more than chance."""
    sure = differences.size > 1 and abs(differences.mean()) > 2 * differences.std(ddof=1) / np.sqrt(differences.size)
    return float(differences.mean()) if sure else 0.0


def _classifiers(settings: Manifest, both: Sequence[Classifier], samples: Samples) -> tuple[Manifest, Manifest]:
    prepared = []
    for path in samples.paths:
        with images.naming(path):
            prepared.append(both[0].prepare(path))
    full, reduced = (each.classify(prepared, both_passes=bool(settings["share"])) for each in track(both, "Checking"))
    before, after = (np.array([answer.score for answer in answers]) for answers in (full, reduced))
    known = before >= settings["threshold"]
    bias = _bias((after - before)[known])
    # Far below the threshold scores spread widely, and a difference there changes nothing.
    floor = settings["threshold"] - 2
    check = _agreement(before.clip(min=floor), (after - bias).clip(min=floor), settings["threshold"], SCORE_TOLERANCE)
    renamed = sum(a.known and a.best_class != b.best_class for a, b in zip(full, reduced, strict=True))
    check |= {"recalibrated_by": bias, "renamed": renamed}
    check["clear_flips"] += max(0, renamed - len(full) // 100)
    moved = {name: settings[name] | {"offset": settings[name]["offset"] - bias} for name in ("plain", "prompted")}
    return settings | moved, {"scores": check}


def _inspectors(settings: Manifest, both: Sequence[Inspector], samples: Samples) -> tuple[Manifest, Manifest]:
    paths, request = samples.paths[:MOST_INSPECTED], make_request([samples.support], segmenter="general", threshold=0.0)
    product, window, found, peaks = both[0].settings.product, both[0].settings.window, [], []
    for path in track(paths, "Checking"):
        with images.naming(path):
            found.append([each.inspect(path, request).findings[0] for each in both])
            if product:
                encoded_images = (Query(each.run, path).encoded(product.scale, window) for each in both)
                peaks.append([enrolled.score_maps(encoded, product.controls).peaks for encoded in encoded_images])
    threshold = both[0].settings.gates["default"].threshold
    before, after = instances.logit(np.array([[each.p_forward for each in pair] for pair in found])).T
    overlaps = [masks.iou(a.mask, b.mask) for a, b in found if a.confidence >= threshold]
    checks = {"one_shot": _agreement(before, after, instances.logit(threshold), LOGIT_TOLERANCE)}
    checks["one_shot"]["mask_iou"] = float(np.median(overlaps or [1.0]))
    if product:
        before, after = np.array(peaks).transpose(1, 0, 2)
        levels = instances.logit(np.array([*product.thresholds.values()]))
        good = (before < levels).all(axis=1)
        biases = np.array([_bias(channel) for channel in (after - before)[good].T])
        checks["enrolled"] = _agreement(before, after - biases, levels, LOGIT_TOLERANCE)
        checks["enrolled"]["recalibrated_by"] = float(np.abs(biases).max())
        moved = dict(zip(product.thresholds, instances.sigmoid(levels + biases).tolist(), strict=True))
        settings = settings | {"product": settings["product"] | {"thresholds": moved}}
    return settings, checks
