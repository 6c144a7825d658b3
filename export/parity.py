"""Check that a release gives its stored answers to drawn reference images. Nothing here needs PyTorch.

An FP32 release stores PyTorch's answers. One of lower precision stores its own, as they were when it was accepted.
"""

import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from ..core import wire
from ..core.classifier import Classifier
from ..core.errors import InputError, ModelError
from ..core.imaging import images, masks
from ..core.inspection import enrolled
from ..core.inspection.encoding import Query
from ..core.inspection.inspector import Inspector
from ..core.inspection.instances import logit
from ..core.inspection.reverse_look import Matches
from ..core.inspection.settings import Controls
from ..core.results import GENERAL
from ..core.store import ensembles, manifest, migrations
from ..core.store.repository import make_decider
from ..core.wire import Tensors
from ..dataset.examples import make_request

# The largest score difference, and the lowest mask IoU. Scores count relative to their size once that is over 1.
TOLERANCES = {"fp32": (1e-3, 0.99), "fp16": (0.03, 0.9), "int8": (0.03, 0.9)}
FOLDER = "reference"

Answers = tuple[dict[str, float], list[np.ndarray]]  # Scores by name, and masks.
Step = Callable[[Tensors], Tensors]  # A served decide step. Its tensors have no batch axis.
Infer = Callable[[str, Tensors], Tensors]  # Runs any of a Triton's models by name, on tensors as they travel.


def write_reference(decide_step: Path, decider: Classifier | Inspector) -> None:
    """Store the reference inputs, and what `decider` answers to them."""
    folder = decide_step / FOLDER
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(0)
    for name, size, centre in (("support", (200, 240), (70, 80)), ("query", (230, 330), (210, 120))):
        grain = cv2.GaussianBlur(generator.normal(150, 30, (*size, 3)), (0, 0), 1.5)
        mask = cv2.circle(np.zeros(size, np.uint8), centre, 18, (1,), -1) > 0
        grain[mask] *= 0.3
        (folder / f"{name}.png").write_bytes(images.encode(grain.astype(np.uint8)))
        (folder / f"{name}-mask.png").write_bytes(masks.encode(mask))
    scores, found = answer(decide_step, decider)
    (folder / "scores.json").write_text(json.dumps(scores, indent=2), encoding="utf-8")
    for index, mask in enumerate(found):
        (folder / f"answer-{index}.png").write_bytes(masks.encode(mask))


def check(decide_step: Path, decider: Classifier | Inspector, step: Step | None = None) -> dict[str, float]:
    """Raise unless `decider` repeats the stored answers. Returns the worst differences."""
    folder = decide_step / FOLDER
    precision = manifest.read(decide_step, "release")["precision"]
    most, least = TOLERANCES[precision]
    try:
        expected = json.loads((folder / "scores.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / 'scores.json'} is missing or damaged. Export the model again") from error
    scores, found = answer(decide_step, decider, step)
    if isinstance(decider, Classifier) and precision != "fp32":
        # The pictures belong to no class, so rounding may fairly change which one is nearest. The scores must hold.
        scores, expected = _without_labels(scores), _without_labels(expected)
    if scores.keys() != expected.keys():
        raise ModelError(f"the model answers {sorted(scores)} where its reference answers {sorted(expected)}")
    differences = [abs(scores[name] - value) / max(1, abs(value)) for name, value in expected.items()]
    difference = float(np.max(differences))  # Unlike the built-in, this passes a NaN on.
    overlaps = [masks.iou(mask, masks.decode(folder / f"answer-{index}.png")) for index, mask in enumerate(found)]
    overlap = min(overlaps, default=1.0)
    if not difference <= most or overlap < least:
        in_masks = f", masks at IoU {overlap:.3f} (limit {least})" if overlaps else ""
        raise ModelError(
            f"the model differs from its reference answers: scores by {difference:.2g} (limit {most}){in_masks}"
        )
    return {"largest_score_difference": difference} | ({"lowest_mask_iou": overlap} if overlaps else {})


def check_served(decide_step: Path, infer: Infer) -> dict[str, float]:
    """Raise unless a server that has loaded the release repeats the stored answers, with the release's own code."""

    def run(graph: str, inputs: Tensors) -> Tensors:
        return infer(f"{decide_step.stem}.{graph}", inputs)

    def step(inputs: Tensors) -> Tensors:
        # An older release lacks the inputs that choose among things of which it has only one.
        known = {tensor.name for tensor in ensembles.read_config(decide_step).input}
        outputs = infer(decide_step.name, {name: values[None] for name, values in inputs.items() if name in known})
        return migrations.upgrade_answer({name: values[0] for name, values in outputs.items()})

    return check(decide_step, make_decider(manifest.read(decide_step, "release"), run), step)


def answer(decide_step: Path, decider: Classifier | Inspector, step: Step | None = None) -> Answers:
    """What a release answers to its reference images. With `step`, requests go there and not to `decider`."""
    if isinstance(decider, Classifier):
        return _classify(decide_step / FOLDER, decider, step)
    return _inspect(decide_step / FOLDER, decider, step)


def _classify(folder: Path, classifier: Classifier, step: Step | None) -> Answers:
    pictures = [folder / name for name in ("support.png", "query.png", "query-mask.png")]
    if step:
        requests = [{**wire.write_image(picture), **wire.write_both_passes(True)} for picture in pictures]
        answers = [wire.read_classification(step(request)) for request in requests]
    else:
        answers = classifier.classify([classifier.prepare(picture) for picture in pictures], True)
    return {f"{index} {each.best_class}": each.score for index, each in enumerate(answers)}, []


def _inspect(folder: Path, inspector: Inspector, step: Step | None) -> Answers:
    query, supports = folder / "query.png", [(folder / "support.png", folder / "support-mask.png")]
    scores, found = {}, []
    for segmenter in inspector.settings.cascade:
        request = make_request(supports, threshold=0.0, segmenter=segmenter)
        if step:
            inspection = wire.read_inspection(step({**wire.write_image(query), **wire.write_request(request)}))
        else:
            inspection = inspector.inspect(query, request)
        finding = inspection.findings[0]
        if finding.p_reverse is None or finding.mask is None:
            raise ModelError("the model finds nothing in its reference image, even at a threshold of 0")
        # Probabilities saturate and would hide a difference, so logits are compared.
        # A tenth of a logit is about as sensitive as a probability near 0.9.
        prefix = "" if segmenter == GENERAL else f"{segmenter} "
        scores[f"{prefix}p_forward"] = float(logit(finding.p_forward)) / 10
        scores[f"{prefix}p_reverse"] = float(logit(finding.p_reverse)) / 10
        found.append(finding.mask)
    if product := inspector.settings.product:
        # A request would only be told that this picture is not the product, so the graphs are called directly.
        encoded = Query(inspector.run, query).encoded(1.0, None)
        logits = enrolled.score_maps(encoded, Controls()).logits
        for name, patches in zip(product.thresholds, logits, strict=True):
            scores[f"enrolled {name}"] = float(patches.mean())
        if product.whole_part and product.whole_part.reverse:
            scores["landmarks"] = float(Matches.of(encoded).excess.mean())
    return scores, found


def _without_labels(scores: dict[str, float]) -> dict[str, float]:
    return {name.partition(" ")[0]: score for name, score in scores.items()}
