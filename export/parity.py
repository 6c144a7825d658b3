"""Check that a release gives its stored answers to drawn reference images. Nothing here needs PyTorch.

An FP32 release stores PyTorch's answers. One of lower precision stores its own, as they were when it was accepted.
"""

import json
from pathlib import Path

import cv2
import numpy as np

from ..core.classifier import Classifier
from ..core.errors import ModelError
from ..core.imaging import images, masks
from ..core.inspection import enrolled
from ..core.inspection.encoding import Query
from ..core.inspection.inspector import Inspector
from ..core.inspection.instances import logit
from ..core.inspection.settings import Controls
from ..core.store import manifest
from ..dataset.examples import make_request

# The largest score difference, and the lowest mask IoU. Scores count relative to their size once that is over 1.
TOLERANCES = {"fp32": (1e-3, 0.99), "fp16": (0.03, 0.9), "int8": (0.03, 0.9)}
FOLDER = "reference"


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


def check(decide_step: Path, decider: Classifier | Inspector) -> dict[str, float]:
    """Raise unless `decider` repeats the stored answers. Returns the worst differences."""
    folder = decide_step / FOLDER
    most, least = TOLERANCES[manifest.read(decide_step, "release")["precision"]]
    expected = json.loads((folder / "scores.json").read_bytes())
    scores, found = answer(decide_step, decider)
    if scores.keys() != expected.keys():
        raise ModelError(f"the model answers {sorted(scores)} where its reference answers {sorted(expected)}")
    difference = max(abs(scores[name] - value) / max(1, abs(value)) for name, value in expected.items())
    stored = (masks.decode(folder / f"answer-{index}.png") for index in range(len(found)))
    overlap = min((masks.iou(*pair) for pair in zip(found, stored, strict=True)), default=1.0)
    if difference > most or overlap < least:
        raise ModelError(
            f"the model differs from its reference answers: scores by {difference:.2g} (limit {most}), "
            f"masks at IoU {overlap:.3f} (limit {least})"
        )
    return {"largest_score_difference": difference, "lowest_mask_iou": overlap}


def answer(decide_step: Path, decider: Classifier | Inspector) -> tuple[dict[str, float], list[np.ndarray]]:
    folder = decide_step / FOLDER
    support, query = folder / "support.png", folder / "query.png"
    if isinstance(decider, Classifier):
        prepared = [decider.prepare(path) for path in (support, query, folder / "query-mask.png")]
        return {
            f"{index} {each.best_class}": each.score for index, each in enumerate(decider.classify(prepared, True))
        }, []
    scores, found = {}, []
    for segmenter in decider.settings.cascade:
        request = make_request([(support, folder / "support-mask.png")], threshold=0.0, segmenter=segmenter)
        (finding,) = decider.inspect(query, request).findings
        # Probabilities saturate and would hide a difference, so logits are compared.
        # A tenth of a logit is about as sensitive as a probability near 0.9.
        probabilities, prefix = (
            {"p_forward": finding.p_forward, "p_reverse": finding.p_reverse},
            segmenter.replace("general", ""),
        )
        scores |= {
            f"{prefix} {name}".strip(): float(logit(probability)) / 10 for name, probability in probabilities.items()
        }
        found.append(finding.mask)
    if product := decider.settings.product:
        logits = enrolled.score_maps(Query(decider.run, query).encoded(1.0, None), Controls()).logits
        scores |= {
            f"enrolled {name}": float(patches.mean()) for name, patches in zip(product.thresholds, logits, strict=True)
        }
    return scores, found
