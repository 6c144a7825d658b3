"""The check is given a release's own graphs twice, with the answers of the second set changed on purpose."""

from dataclasses import replace

import numpy as np
import pytest

from looktwice.core.errors import ModelError
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import open_release
from looktwice.export.precision import acceptance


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
