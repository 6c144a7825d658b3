import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging import images

TWELVE_BITS, THERMAL = (200, 3900), (30000, 30400)


def frames(band, count=6):
    ramp = np.linspace(*band, 96)[None, :, None]
    noise = np.random.default_rng(0).normal(0, 4, (count, 64, 96, 1))
    return list((ramp + noise).astype(np.uint16))


def greys(frame, window):
    return len(np.unique(images.to_rgb(frame, window)))


@pytest.mark.parametrize("band", [TWELVE_BITS, THERMAL])
@pytest.mark.parametrize("level", [65535, 65520, 5000, 3, 0])
@pytest.mark.parametrize(
    "where",
    [np.s_[9, 9], np.s_[9:12, 9:12], np.s_[::9, ::11], np.s_[20], np.s_[:2], np.s_[:, -1]],
    ids=["pixel", "cluster", "scattered", "row", "header rows", "column"],
)
def test_faulty_pixels_do_not_move_the_window(band, level, where):
    clean, faulty = frames(band), frames(band)
    for frame in faulty:
        frame[where] = level
    assert np.allclose(images.find_window(faulty), images.find_window(clean), rtol=0, atol=20)
    assert np.allclose(images.find_window(faulty[:1]), images.find_window(clean[:1]), rtol=0, atol=20)
    assert greys(clean[0], images.find_window(faulty)) > 100


@pytest.mark.parametrize(("band", "level"), [(TWELVE_BITS, 65535), (THERMAL, 0)])
def test_padding_and_invalid_areas_do_not_move_the_window(band, level):
    padded = frames(band)
    for frame in padded:
        frame[:30] = level
    assert np.allclose(images.find_window(padded), images.find_window(frames(band)), rtol=0, atol=20)


def test_a_small_bright_part_and_a_fine_texture_both_count():
    dark = np.full((400, 400, 1), 100, np.uint16)
    part, texture = dark.copy(), dark.copy()
    part[50:58, 50:58] = texture[::3, ::3] = 3500
    assert images.find_window([part]) == images.find_window([texture]) == (0, 4095)


def test_one_left_aligned_image_is_refused_and_crushes_no_other():
    usual = frames(TWELVE_BITS)
    window = images.find_window([usual[0] * 16, *usual])
    assert window == (0, 4095)
    with pytest.raises(InputError, match="same bit depth and alignment"):
        images.to_rgb(usual[0] * 16, window)


@pytest.mark.parametrize("level", [0, 12, 65535])
def test_one_black_or_white_frame_does_not_move_the_window(level):
    usual = frames(THERMAL)
    assert np.allclose(images.find_window([np.full_like(usual[0], level), *usual]), images.find_window(usual), atol=9)


def test_a_bright_class_is_not_taken_for_odd_images():
    assert images.find_window(frames(TWELVE_BITS, 20) + frames((9000, 60000), 3)) == (0, 65535)


def test_left_aligned_data_gives_the_same_picture():
    right = frames(TWELVE_BITS)
    left = [frame * 16 for frame in right]
    pictures = [images.to_rgb(each[0], images.find_window(each)).astype(int) for each in (right, left)]
    assert np.abs(pictures[0] - pictures[1]).max() <= 1


def test_eight_and_sixteen_bit_copies_look_alike_in_one_set():
    shallow = [frame.astype(np.uint8) for frame in frames((120, 125))]
    deep = [frame.astype(np.uint16) * 257 for frame in shallow]
    window = images.find_window(shallow + deep)
    assert np.array_equal(images.to_rgb(deep[0], window), images.to_rgb(shallow[0], window))


def test_a_hot_pixel_does_not_pass_twelve_bit_data_off_as_full_range():
    (frame,) = frames(TWELVE_BITS, 1)
    frame[9, 9] = 65535
    with pytest.raises(InputError, match="white level is unknown"):
        images.to_rgb(frame, None)
