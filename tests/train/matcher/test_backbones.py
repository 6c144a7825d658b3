import numpy as np
import pytest

from looktwice.dataset.examples import make_request
from looktwice.train.checkpoint import Checkpoint


@pytest.mark.parametrize(("width", "patch"), [(768, 14), (32, 16)], ids=["DINOv2-base's width", "16 px patches"])
def test_another_backbone_takes_only_its_description(untrained_inspector, scratch, tmp_path, width, patch):
    made = untrained_inspector(width, (1,), patch)
    made.save(tmp_path / "checkpoint")
    loaded = Checkpoint.load(tmp_path / "checkpoint")
    assert loaded.manifest["network"]["backbone"] == {
        "name": "untrained",
        "layers": [1],
        "width": width,
        "patch": patch,
    }
    features = loaded.decider().run("encode", {"pixels": np.zeros((1, 112, 140, 3), np.uint8)})["features"]
    assert features.shape == (1, 8, 10, width + 48)
    first, second = (
        each.decider().inspect(scratch[0], make_request([scratch], all_masks=True)) for each in (made, loaded)
    )
    assert first == second
    assert first.findings[0].mask.shape == scratch[1].shape
