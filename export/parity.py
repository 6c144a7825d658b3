"""Check that an exported release answers as its checkpoint does, on drawn reference images."""

import json
from pathlib import Path

import cv2
import numpy as np
from scipy.special import logit

from ..core import enrolled, images, masks
from ..core.classify import Classifier
from ..core.errors import ModelError
from ..core.inspection import Inspector
from ..core.scene import Scene
from ..core.search import make_search
from ..core.settings import Controls

SCORE_TOLERANCE = 1e-3
LEAST_MASK_IOU = 0.99
FOLDER = "reference"


def write_reference(decide_step: Path, decider: Classifier | Inspector) -> None:
    """Store the reference inputs, and what `decider` answers to them."""
    folder = decide_step / FOLDER
    folder.mkdir()
    generator = np.random.default_rng(0)
    for name, size, centre in (("support", (200, 240), (70, 80)), ("query", (230, 330), (210, 120))):
        grain = cv2.GaussianBlur(generator.normal(150, 30, (*size, 3)), (0, 0), 1.5)
        mask = cv2.circle(np.zeros(size, np.uint8), centre, 18, (1,), -1) > 0
        grain[mask] *= 0.3
        (folder / f"{name}.png").write_bytes(images.encode(grain.astype(np.uint8)))
        (folder / f"{name}-mask.png").write_bytes(masks.encode(mask))
    scores, found = _answer(folder, decider)
    (folder / "scores.json").write_text(json.dumps(scores, indent=2), encoding="utf-8")
    for index, mask in enumerate(found):
        (folder / f"answer-{index}.png").write_bytes(masks.encode(mask))


def check(decide_step: Path, decider: Classifier | Inspector) -> dict[str, float]:
    """Raise unless `decider` repeats the stored answers. Returns the worst differences."""
    folder = decide_step / FOLDER
    expected = json.loads((folder / "scores.json").read_bytes())
    scores, found = _answer(folder, decider)
    if scores.keys() != expected.keys():
        raise ModelError(f"the exported model answers {sorted(scores)} where PyTorch answers {sorted(expected)}")
    difference = max(abs(scores[name] - value) for name, value in expected.items())
    stored = (masks.decode(folder / f"answer-{index}.png") for index in range(len(found)))
    overlap = min((masks.iou(*pair) for pair in zip(found, stored, strict=True)), default=1.0)
    if difference > SCORE_TOLERANCE or overlap < LEAST_MASK_IOU:
        raise ModelError(
            f"the exported model differs from PyTorch: scores by {difference:.2g} (limit {SCORE_TOLERANCE}), "
            f"masks at IoU {overlap:.3f} (limit {LEAST_MASK_IOU})"
        )
    return {"largest_score_difference": difference, "lowest_mask_iou": overlap}


def _answer(folder: Path, decider: Classifier | Inspector) -> tuple[dict[str, float], list[np.ndarray]]:
    support, query = folder / "support.png", folder / "query.png"
    if isinstance(decider, Classifier):
        answers = decider.classify([decider.prepare(path) for path in (support, query, folder / "query-mask.png")])
        return {f"{index} {answer.best_class}": answer.score for index, answer in enumerate(answers)}, []
    search = make_search([(support, folder / "support-mask.png")], threshold=0.0)
    (finding,) = decider.inspect(query, search).findings
    # Chances saturate, and would hide a difference. A logit's tenth is about as sensitive as a chance near 0.9.
    chances = {"p_forward": finding.p_forward, "p_reverse": finding.p_reverse or 0.0}
    scores = {name: float(logit(chance)) / 10 for name, chance in chances.items()}
    if product := decider.settings.product:
        logits = enrolled.survey(Scene.encode(decider.run, images.load(query), 1.0), Controls()).logits
        scores |= {
            f"enrolled {name}": float(cells.mean()) for name, cells in zip(product.thresholds, logits, strict=True)
        }
    return scores, [] if finding.mask is None else [finding.mask]
