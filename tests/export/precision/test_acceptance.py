"""The check is given a release's own graphs twice, with the answers of the second set changed on purpose."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from looktwice.core.errors import ModelError
from looktwice.core.inspection import differences
from looktwice.core.inspection.reverse_look import ReverseLook
from looktwice.core.inspection.whole_part import WholePart
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import open_release, read_settings
from looktwice.export.precision import acceptance
from looktwice.train.checkpoint import Checkpoint


def with_lead(run, lead):
    """Class 0 leads class 1 by `lead` logits, and the score does not notice."""

    def changed(graph, inputs):
        outputs = run(graph, inputs)
        logits = np.full_like(outputs["logits"], -9)
        logits[:, :2] = min(0, lead), min(0, -lead)
        return outputs | {"logits": logits}

    return changed


@pytest.mark.parametrize(
    ("lead", "images", "refusal"),
    [(0.003, 1, None), (2.0, 1, "1 clear labels change"), (0.003, 8, "8 of 36 labels change")],
)
def test_a_label_may_change_only_where_two_classes_were_tied(tiny, parts, lead, images, refusal):
    decide = ensembles.current(tiny, "classify")
    release, classifier, samples = manifest.read(decide, "release"), open_release(decide), acceptance.choose(parts)
    release["settings"]["threshold"] = -1e6
    tipped = {classifier.prepare(path).tobytes() for path in samples.paths[:images]}
    full, swapped = with_lead(classifier.run, lead), with_lead(classifier.run, -lead)

    def reduced(graph, inputs):
        chosen = np.array([[pixels.tobytes() in tipped] for pixels in inputs["pixels"]])
        outputs = full(graph, inputs)
        return outputs | {"logits": np.where(chosen, swapped(graph, inputs)["logits"], outputs["logits"])}

    if refusal:
        with pytest.raises(ModelError, match=refusal):
            acceptance.accept(release, full, reduced, samples)
    else:
        check = acceptance.accept(release, full, reduced, samples)["parity"]["own_images"]["scores"]
        assert (check["renamed"], check["clearly_renamed"]) == (1, 0)


@pytest.mark.parametrize(("threshold", "masks"), [(1.0, 0), (1e-9, 3)])
def test_a_mask_iou_is_given_only_for_masks_that_were_compared(untrained_inspector, product, threshold, masks):
    checkpoint = untrained_inspector()
    release = checkpoint.manifest | {"model": "inspect", "precision": "fp16", "parity": {}}
    release["settings"]["gates"]["default"] |= {"threshold": threshold, "powers": (1.0, 0.0, 0.0)}
    samples = acceptance.choose(product)
    run = checkpoint.decider().run
    check = acceptance.accept(release, run, run, replace(samples, paths=samples.paths[:3]))["parity"]["own_images"]
    assert check["one_shot"]["masks"] == masks
    assert ("mask_iou" in check["one_shot"]) == bool(masks)


def test_a_precision_that_moves_only_the_reverse_look_is_refused(released, product):
    checkpoint = Checkpoint.load(released(2) / "enrolled")
    settings, run = read_settings(checkpoint.manifest), checkpoint.decider().run
    thresholds = dict.fromkeys(differences.NAMES, differences.THRESHOLD)
    whole_part = WholePart(thresholds, scale=1.0, poses=[], reverse=ReverseLook(limit=1.0, span=1, places=[]))
    settings = replace(settings, product=replace(settings.product, whole_part=whole_part))
    release = checkpoint.manifest | {"model": "plates", "precision": "int8", "parity": {}, "settings": asdict(settings)}
    samples = acceptance.choose(product)
    samples = replace(samples, paths=samples.paths[:2])

    def lacking(excess):
        landmarks = {"excess": np.full((1, 4), excess), "places": np.zeros((1, 4, 2))}
        return lambda graph, inputs: landmarks if graph == "landmarks" else run(graph, inputs)

    checks = acceptance.accept(release, lacking(0.2), lacking(0.4), samples)["parity"]["own_images"]
    assert checks["reverse_look"]["difference"] == 0  # Both are far under the limit.
    with pytest.raises(ModelError, match="2 clear verdicts change"):
        acceptance.accept(release, lacking(1.3), lacking(0.9), samples)
