import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, TiffImagePlugin

from looktwice.core.errors import InputError
from looktwice.core.imaging import images

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def rgb(source, window=None):
    return images.to_rgb(images.load(source), window)


@pytest.mark.parametrize(
    ("format", "mode"),
    [("PNG", "RGB"), ("PNG", "RGBA"), ("BMP", "RGB"), ("TIFF", "RGB"), ("TIFF", "CMYK"), ("WEBP", "RGB")],
)
def test_lossless_forms_give_the_same_pixels(format, mode, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    (tmp_path / "a").write_bytes(data := saved(image, format, lossless=True))
    for source in (data, tmp_path / "a", str(tmp_path / "a"), image):
        assert np.array_equal(rgb(source), RGB)


@given(
    arrays(
        st.sampled_from([np.uint8, np.uint16]), st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))
    )
)
def test_encoding_is_lossless(pixels):
    assert np.array_equal(images.load(images.encode(pixels)), pixels)


@given(st.integers(0, 400), st.binary(max_size=8), st.sampled_from(images.FORMATS))
def test_damage_gives_pixels_or_an_input_error(position, junk, format):
    data = saved(Image.fromarray(RGB), format)
    try:
        assert images.load(data[:position] + junk + data[position + len(junk) :]).ndim == 3
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_and_known_from_the_header(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    plain, turned = (saved(Image.fromarray(RGB), format, **tags) for tags in ({}, {"exif": exif}))
    assert np.array_equal(rgb(turned), np.rot90(rgb(plain), -1))
    assert (images.size(plain), images.size(turned)) == ((12, 20), (20, 12))


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "L"), ("PNG", "LA"), ("PNG", "P"), ("BMP", "P"), ("TIFF", "L")],
)
def test_grey_palette_and_cmyk_keep_their_levels(format, mode):
    ramp = np.tile(np.arange(0, 256, 4, np.uint8), (16, 1))
    assert np.abs(rgb(saved(Image.fromarray(ramp).convert(mode), format)) - ramp[..., None].astype(int)).max() <= 3


@pytest.mark.parametrize("channels", [1, 3])
def test_twelve_bit_data_keeps_its_contrast_through_one_window(channels):
    deep = RGB[..., :channels].astype(np.uint16) * 16
    window = images.find_window([deep])
    assert window == (0, 4095)
    assert np.abs(rgb(images.encode(deep), window).astype(int) - RGB[..., :channels]).max() <= 1
    assert rgb(deep // 4, window).max() <= 64  # A dim frame stays dim.
    with pytest.raises(InputError, match="white level is unknown"):
        rgb(deep)


def test_full_range_sixteen_bit_equals_eight_bit():
    assert np.array_equal(rgb(RGB.astype(np.uint16) * 257), RGB)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"plain text", "not a JPEG"),
        (saved(Image.fromarray(RGB), "GIF"), "not a JPEG"),
        (saved(Image.fromarray(RGB), "JPEG")[:-60], "damaged"),
        (saved(Image.fromarray(RGB), "TIFF", save_all=True, append_images=[Image.fromarray(RGB)]), "several pages"),
        (RGB / 255, "uint8 or uint16"),
        (RGB.transpose(2, 0, 1), "height, width"),
        ("missing.png", "No such file"),
        (None, "expected a path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        images.load(source)


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P2", 1), ("P3", 3), ("P5", 1), ("P6", 3)])
def test_pgm_and_ppm_keep_their_levels(magic, channels, white):
    pixels = np.random.default_rng(0).integers(0, white + 1, (12, 20, channels), np.uint16)
    stored = pixels.astype(">u2" if white > 255 else "u1")
    body = stored.tobytes() if magic > "P3" else " ".join(map(str, pixels.flat)).encode() + b"\n"
    data = f"{magic}\n# a camera\n20 12\n{white}\n".encode() + body
    loaded = images.load(data)
    assert np.array_equal(loaded, pixels)
    assert (loaded.itemsize, images.size(data)) == (stored.itemsize, (12, 20))
    with pytest.raises(InputError, match="damaged"):
        images.load(data[:-40])
    if magic > "P3":
        with pytest.raises(InputError, match="several pages"):
            images.load(data * 2)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("least_side", [None, 16])
def test_a_jpeg_that_lost_its_end_is_refused_and_one_that_is_grey_there_is_not(mode, least_side):
    pixels = np.tile(RGB, (8, 5, 1))
    data = saved(Image.fromarray(pixels).convert(mode), "JPEG")
    with pytest.raises(InputError, match="ends before its last rows"):
        images.load(data[: len(data) // 2] + data[-2:], least_side)
    pixels[48:] = 128
    assert images.load(saved(Image.fromarray(pixels).convert(mode), "JPEG"), least_side)[-1, -1, 0] == 128


def tiff(*pages):
    """Each page is its pixels and its tags."""
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for pixels, tags in pages:
            Image.fromarray(pixels).save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
        return buffer.getvalue()


@pytest.mark.parametrize("reduced", [{254: 1}, {255: 2}], ids=["NewSubfileType", "SubfileType"])
def test_a_tiff_thumbnail_is_passed_over_and_never_answered_for(reduced):
    picture, thumbnail = (RGB, {}), (RGB[::4, ::4], reduced)
    assert np.array_equal(images.load(tiff(picture, thumbnail, thumbnail)), RGB)
    assert images.size(tiff(picture, thumbnail)) == (12, 20)
    with pytest.raises(InputError, match="several pages"):
        images.load(tiff(picture, thumbnail, picture))
    with pytest.raises(InputError, match="starts with a thumbnail"):
        images.load(tiff(thumbnail))


def test_real_awkward_files(shared):
    root = shared("formats")
    upright = rgb(root / "exif" / "Landscape_1.jpg").astype(int)
    for turned in (3, 5, 6):
        assert np.abs(rgb(root / "exif" / f"Landscape_{turned}.jpg") - upright).mean() < 8
    for file in (root / "pngsuite").glob("basn*.png"):
        assert np.array_equal(images.load(file), images.load(file.with_name(file.name.replace("basn", "basi"))))
    for name in ("12in16bit.tif", "16bit.MM.cropped.tif", "16bit.deflate.tif", "tiff_16bit_RGB.tiff"):
        pixels = images.load(root / "pillow" / name)
        assert pixels.dtype == np.uint16
        assert len(np.unique(images.to_rgb(pixels, images.find_window([pixels])))) >= min(30, len(np.unique(pixels)))
