import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from looktwice.core.errors import InputError
from looktwice.core.imaging import tiling


@given(st.integers(1, 3000), st.integers(1, 4200), st.sampled_from(tiling.SCALES))
def test_each_patch_has_one_owner_and_context_around_it(height, width, scale):
    grid = tiling.Grid((height, width), scale)
    owners = np.zeros(grid.patches, int)
    for tile in grid.tiles:
        owners[tile.own] += 1
        for area, own, side in zip(tile.area, tile.own, grid.patches, strict=True):
            assert area.stop - area.start <= tiling.TILE
            assert own.start == 0 or own.start - area.start >= tiling.OVERLAP // 2
            assert own.stop == side or area.stop - own.stop >= tiling.OVERLAP // 2
    assert (owners == 1).all()


@pytest.mark.parametrize(
    ("size", "thickness", "scale"),
    [((200, 200), 50, 2), ((512, 512), 20, 1), ((512, 512), 4, 2), ((3000, 4000), 6, 1), ((3000, 4000), 300, 1 / 8)],
)
def test_scale_follows_the_defect(size, thickness, scale):
    assert tiling.choose_scale(size, thickness) == scale


def test_a_hairline_survives_pooling():
    mask = np.zeros((3000, 4000), bool)
    mask[100:900, 3999] = True
    grid = tiling.Grid(mask.shape, 0.25)
    assert grid.cover(mask)[:, -1].any()
    assert grid.scale_mask(mask).any()


def test_too_many_tiles_are_refused():
    with pytest.raises(InputError, match="tiles"):
        tiling.Grid((11_000, 11_000), 2)
