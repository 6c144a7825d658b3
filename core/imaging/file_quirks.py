"""What Pillow would get wrong in an image file without saying so. `image` is the opened file, and `data` its bytes."""

import io
import re

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence

MAX_PAGES = 32  # Of a TIFF file: one picture and its reduced copies.


def holds_several(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Previews and thumbnails do not count as pictures."""
    if image.format == "MPO":  # The later frames of a phone's photograph are previews.
        return False
    if image.format == "PPM":  # Another picture may follow directly after the pixels.
        pixel_bytes = len(image.getbands()) * (2 if is_deep(image) else 1)
        end = image.tile[0][2] + image.width * image.height * pixel_bytes
        return bool(re.match(rb"\s*P[1-6]\s", data[end : end + 16]))
    if image.format != "TIFF":
        return getattr(image, "is_animated", False)
    pictures = 0
    pages = ImageSequence.Iterator(Image.open(io.BytesIO(data), formats=["TIFF"]))  # `image` stays on its first page.
    for number, page in enumerate(pages, 1):
        pictures += not is_reduced_copy(page)
        if pictures > 1 or number > MAX_PAGES:
            return True
    return False


def is_reduced_copy(page: Image.Image) -> bool:
    """Whether a TIFF page is flagged as a thumbnail, by today's tag or by the one that it replaced."""
    tags = page.getexif()
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 1) or tags.get(ExifTags.Base.SubfileType) == 2


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow would change the levels: it cuts 16-bit colour to 8 bits, and rescales a 12-bit PGM."""
    if image.format == "PPM" and image.mode == "RGB":
        decoder_arguments = image.tile[0][3]  # They end with the file's white level, unless that is 255.
        return isinstance(decoder_arguments, tuple) and decoder_arguments[-1] > 255
    if image.format == "PPM":
        return image.mode == "I"
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])


def ends_early(image: ImageFile.ImageFile, data: bytes) -> bool:
    """A camera that loses the end of a frame may still close the JPEG file. The decoder then paints the rest grey.

    A grey corner alone proves nothing. But more data before the end marker changes only a picture that lacked some.
    """
    corner = image.getpixel((image.width - 1, image.height - 1))
    if not np.all(np.asarray(corner) == 128):
        return False
    before, marker, after = data.rpartition(b"\xff\xd9")
    extended = before + bytes(range(1, 255)) + marker + after
    return Image.open(io.BytesIO(data)).tobytes() != Image.open(io.BytesIO(extended)).tobytes()
