"""SAM 2.1, with the support and the query as a two-frame video, beside looktwice on a subset of the test pairs.

With --time, both are timed on one pair of each product in place of being scored.
"""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from looktwice.client import Embedded
from looktwice.core.imaging import images, masks
from looktwice.evaluation.pairs import Pair, read_pairs
from looktwice.evaluation.rates import Cases, curve

from . import common

MODEL = "facebook/sam2.1-hiera-tiny"
EACH = 8  # Positive pairs a product, evenly spaced, and as many negative ones.


class Sam:
    def __init__(self) -> None:
        self.model: Any = transformers.Sam2VideoModel.from_pretrained(MODEL).eval()
        self.processor: Any = transformers.Sam2VideoProcessor.from_pretrained(MODEL)

    @torch.no_grad()
    def segment(self, pair: Pair, bfloat16: bool = True) -> tuple[float, np.ndarray]:
        """The object score's probability, and the query's mask."""
        frames = [images.to_rgb(images.load(path), None) for path in (pair.support, pair.query)]
        # A video's frames share one size, and the model's own is 1024 px.
        session = self.processor.init_video_session(video=[images.resize(frame, 1024, 1024) for frame in frames])
        prompt = images.resize(masks.decode(pair.support_mask).astype(np.uint8) * np.uint8(255), 1024, 1024) > 127
        self.processor.add_inputs_to_inference_session(
            session, frame_idx=0, obj_ids=1, input_masks=prompt.astype(np.float32)
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            self.model(inference_session=session, frame_idx=0)
            output = self.model(inference_session=session, frame_idx=1)
        logits = torch.nn.functional.interpolate(output.pred_masks.float(), frames[1].shape[:2], mode="bilinear")
        return float(output.object_score_logits.float().sigmoid()), logits[0, 0].numpy() > 0


def subset(pairs: Sequence[Pair]) -> list[int]:
    chosen = []
    for product in dict.fromkeys(pair.product for pair in pairs):
        for positive in (True, False):
            among = [i for i, pair in enumerate(pairs) if pair.product == product and bool(pair.query_mask) == positive]
            chosen += [among[i] for i in np.linspace(0, len(among) - 1, EACH).round().astype(int)]
    return chosen


def answer(pairs: Sequence[Pair]) -> list[tuple[float, float | None]]:
    """SAM's confidence and IoU for each pair, computed once."""
    file = common.WORK / "sam2.json"
    if not file.exists():
        sam, answers = Sam(), []
        for pair in pairs:
            score, mask = sam.segment(pair)
            answers.append(
                (score * bool(mask.any()), pair.query_mask and masks.iou(mask, masks.decode(pair.query_mask)))
            )
        file.write_text(json.dumps(answers))
    return json.loads(file.read_bytes())


def compare(pairs: Sequence[Pair], chosen: Sequence[int]) -> None:
    answers, outcomes = answer([pairs[index] for index in chosen]), common.pair_outcomes("test")
    ours = [outcomes[index] for index in chosen]
    theirs = [
        replace(o, confidence=score, iou=iou, threshold=0.5) for o, (score, iou) in zip(ours, answers, strict=True)
    ]
    best = max(curve(theirs), key=lambda point: point["pes"])["threshold"]
    contenders = {
        "looktwice": ours,
        "SAM 2.1, its own threshold": theirs,
        "SAM 2.1, the best threshold in hindsight (an upper bound)": [replace(o, threshold=best) for o in theirs],
    }
    pes = {}
    for name, cases in ((name, Cases(answers)) for name, answers in contenders.items()):
        rates = cases.mean_rates(cases.reported)
        pes[name] = rates["pes"]
        print(f"{name}: PES {common.spread(pes[name])}, catch {rates['catch'][0]:.3f}, yield {rates['yield'][0]:.3f}")
        print(f"  looktwice's lead, paired: {common.spread(pes['looktwice'] - pes[name])}")


def clock(pairs: Sequence[Pair]) -> None:
    """Each meets each support for the first time. looktwice runs in FP32."""
    sam, ours = Sam(), Embedded(common.repository())
    calls = {
        "SAM 2.1": lambda pair: sam.segment(pair, bfloat16=False),
        "SAM 2.1 in bfloat16": sam.segment,
        "looktwice": lambda pair: ours.inspect(pair.query, [(pair.support, pair.support_mask)]),
    }
    for name, call in calls.items():
        call(pairs[-1])
        started = time.perf_counter()
        for pair in pairs[:: 2 * EACH]:
            call(pair)
        print(f"{name}: {(time.perf_counter() - started) / len(pairs[:: 2 * EACH]):.2f} s a pair")


if __name__ == "__main__":
    table = read_pairs(common.data("defects") / "test" / "pairs.csv")
    clock([table[index] for index in subset(table)]) if "--time" in sys.argv else compare(table, subset(table))
