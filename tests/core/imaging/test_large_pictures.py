"""A large picture is handled piece by piece. That must change its cost in memory, and not its pixels."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from looktwice.core.imaging import images, masks, tiling

RGB = np.random.default_rng(0).integers(0, 256, (601, 403, 3), np.uint8)


def saved(mode, orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.fromarray(RGB).convert(mode).save(file, "PNG", exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(
    "work",
    [
        lambda: images.load(saved("RGB")),
        lambda: images.load(saved("RGBA", orientation=6)),
        lambda: images.load(saved("P")),
        lambda: images.load(saved("1")),
        lambda: images.resize(RGB, 588, 420),
        lambda: tiling.pool(RGB[..., 0] > 200, (43, 29)),
    ],
)
def test_piece_by_piece_gives_what_the_whole_gives(work, monkeypatch):
    whole = work()
    monkeypatch.setattr(images, "LARGE_PIXELS", 1000)
    np.testing.assert_allclose(work(), whole, atol=1e-6)


@pytest.mark.parametrize(
    ("work", "most"),
    [
        (lambda mask: tiling.pool(mask, (357, 357)), 1),
        (masks.regions, 1),
        (lambda mask: masks.decode(mask.view(np.uint8)), 4),
    ],
)
def test_a_large_mask_is_never_widened_as_a_whole(work, most):
    mask = np.zeros((5000, 5000), bool)
    mask[3001:3050, 1001:1100] = True
    tracemalloc.start()
    try:
        work(mask)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < most * mask.nbytes
