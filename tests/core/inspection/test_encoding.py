import numpy as np

from looktwice.core.inspection import encoding
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic.drawings import plate


def test_tiles_whose_features_are_not_kept_give_the_same_answer(untrained_inspector, monkeypatch):
    checkpoint = untrained_inspector()
    image, mask = plate(np.random.default_rng(0), "scratch", (300, 620))
    request = make_request([(image, mask)], threshold=0.0, both_passes=True)

    def answer_and_kept_tiles():
        inspector = checkpoint.decider()
        encoded = encoding.Query(inspector.run, image).encoded(2.0, None)
        return inspector.inspect(image, request), sum(tile.kept is not None for tile in encoded.tiles)

    expected, kept = answer_and_kept_tiles()
    assert kept > 1
    monkeypatch.setattr(encoding, "KEPT_TILES", 1)
    assert answer_and_kept_tiles() == (expected, 1)
