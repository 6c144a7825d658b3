"""Turn whatever holds a picture into upright pixels."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from ..errors import InputError
from . import file_quirks, levels

Source = str | os.PathLike[str] | bytes | np.ndarray | Image.Image
Window = levels.Window

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 128_000_000
LARGE_PIXELS = 16_000_000  # A larger picture is handled piece by piece, to save memory.
BAND_ROWS = 256
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")  # By Pillow's names. Its PPM includes PGM and PBM.
FORMAT_NAMES = "JPEG, PNG, BMP, TIFF, WebP, PGM or PPM"
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm", ".pnm"}
)


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


@contextmanager
def naming(source: object, otherwise: str = "") -> Iterator[None]:
    """Say which input an `InputError` is about: by its path, if it has one."""
    try:
        yield
    except InputError as error:
        name = str(source) if is_path(source) else otherwise
        raise InputError(str(error) if name in str(error) else f"{name}: {error}") from error


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Read an image file, refusing an oversized one before it is in memory."""
    try:
        _check_bytes(Path(path).stat().st_size)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def load(source: Source, least_side: int | None = None) -> np.ndarray:
    """Decode to upright uint8 or uint16 [H, W, C]: grey, grey + alpha, RGB or RGBA.

    With `least_side`, a JPEG is decoded at the smallest of its reduced sizes that has sides that long.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if is_path(source):
        source = read_bytes(source)
    if not isinstance(source, bytes | Image.Image):
        raise InputError(f"expected a path, bytes, an array or a PIL image, not {type(source).__name__}")
    with _plain_errors():
        return _from_array(_decode(source, least_side) if isinstance(source, bytes) else _from_pil(source))


def size(source: Source) -> tuple[int, int]:
    """The upright height and width. A file is not decoded for it."""
    source = read_bytes(source) if is_path(source) else source
    if not isinstance(source, bytes):
        height, width, _ = load(source).shape
        return height, width
    with _plain_errors():
        image = _open(source)
        # A PNG's own method would decode it, to look for a tag behind the pixels. A TIFF's size is upright already.
        turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError(f"not a {FORMAT_NAMES} image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise InputError(f"the image is damaged: {error}") from error


def encode(pixels: np.ndarray) -> bytes:
    """The lossless inverse of `load`, as a PNG."""
    order = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    return cv2.imencode(".png", pixels[..., order])[1].tobytes()


def level_range(pixels: np.ndarray) -> levels.Range | None:
    """The levels that loaded pixels use, for `levels.choose_window`. None if they are 8-bit."""
    return levels.measure(_colours(pixels))


def find_window(frames: Iterable[np.ndarray]) -> Window | None:
    """The 16-bit levels that become 0 and 255, from a model's own images. None if all are 8-bit."""
    return levels.choose_window(map(level_range, frames))


def to_rgb(pixels: np.ndarray, window: Window | None) -> np.ndarray:
    """Loaded pixels as uint8 [H, W, 3]. Alpha is dropped; 16-bit levels go through `window`."""
    pixels = _colours(pixels)
    if pixels.dtype == np.uint16:
        pixels = levels.to_eight_bits(pixels, window)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def resize(rgb: np.ndarray, height: int, width: int) -> np.ndarray:
    """Antialiased bicubic resizing of the whole picture."""

    def resized(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))

    if rgb.ndim == 2 or max(rgb.shape[0] * rgb.shape[1], height * width) <= LARGE_PIXELS:
        return resized(rgb)
    # One channel at a time gives the same levels, and Pillow's working copies take a quarter of the memory.
    result = np.empty((height, width, rgb.shape[2]), np.uint8)
    for channel in range(rgb.shape[2]):
        result[..., channel] = resized(rgb[..., channel])
    return result


def _colours(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :1] if pixels.shape[2] < 3 else pixels[..., :3]


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the file has {size:,} bytes; the limit is {MAX_BYTES:,}")


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"the image is {width} x {height}; it must have 1 to {MAX_PIXELS:,} pixels")


def _open(data: bytes) -> ImageFile.ImageFile:
    """Read and check the header alone."""
    _check_bytes(len(data))
    if not data:
        raise InputError("the file is empty")
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    _check_size(image.height, image.width)
    if file_quirks.holds_several(image, data):
        raise InputError("the file holds several pages or frames: save each as its own image")
    # A camera's raw file is a TIFF that starts with a preview. A verdict on that would miss small defects.
    if image.format == "TIFF" and file_quirks.is_reduced_copy(image):
        raise InputError("the file starts with a thumbnail, as a camera's raw file does: save the picture on its own")
    return image


def _decode(data: bytes, least_side: int | None) -> np.ndarray:
    image = _open(data)
    if file_quirks.is_deep(image):
        grey = len(image.getbands()) == 1
        flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR)
        deep = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        if deep is None:
            raise InputError("the image is damaged: its 16-bit pixels do not decode")
        return deep if grey else deep[..., ::-1]
    if least_side:
        image.draft(None, (least_side, least_side))
    if image.format == "JPEG" and file_quirks.ends_early(image, data):
        raise InputError("the image is damaged: its data ends before its last rows")
    return _from_pil(image)


def _from_pil(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    image.load()  # A PNG's orientation may lie behind its pixels, and a TIFF is turned as it loads.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Otherwise this would only make a copy.
        image = ImageOps.exif_transpose(image)
    if image.height * image.width <= LARGE_PIXELS:
        return _to_array(image)
    # Pillow hands its pixels over through two more copies of them, so take a band at a time.
    first_row = _to_array(image.crop((0, 0, image.width, 1)))
    pixels = np.empty((image.height, *first_row.shape[1:]), first_row.dtype)
    for top in range(0, image.height, BAND_ROWS):
        bottom = min(top + BAND_ROWS, image.height)
        pixels[top:bottom] = _to_array(image.crop((0, top, image.width, bottom)))
    return pixels


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > levels.WHITE:
            raise InputError("the image has signed or 32-bit levels: save it with 8 or 16 unsigned bits")
        return values.astype(np.uint16)
    if image.mode == "F":
        raise InputError("the image has floating-point levels: save it with 8 or 16 unsigned bits")
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _from_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise InputError(f"pixels must be uint8 or uint16, not {array.dtype}")
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise InputError(f"pixels must be [height, width] or [height, width, 1 to 4], not {list(array.shape)}")
    _check_size(*pixels.shape[:2])
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
