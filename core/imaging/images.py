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

Source = str | os.PathLike[str] | bytes | np.ndarray | Image.Image
Window = tuple[int, int]

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 128_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"})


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
        raise InputError("not a JPEG, PNG, BMP, TIFF or WebP image") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise InputError(f"the image is damaged: {error}") from error


def encode(pixels: np.ndarray) -> bytes:
    """The lossless inverse of `load`, as a PNG."""
    order = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    return cv2.imencode(".png", pixels[..., order])[1].tobytes()


def find_window(frames: Iterable[np.ndarray]) -> Window | None:
    """The 16-bit levels that become 0 and 255, from a model's own images. None if all are 8-bit."""
    ranges = [(int(c.min()), int(c.max())) for c in map(_colours, frames) if c.dtype == np.uint16]
    if not ranges:
        return None
    low, high = min(r[0] for r in ranges), max(r[1] for r in ranges)
    full = 2 ** max(8, high.bit_length() + high.bit_length() % 2) - 1  # Sensors have 8, 10, ... 16 bits.
    span = max(high - low, 64)
    if span * 8 >= full:
        return 0, full
    return max(0, low - span // 2), high + span // 2  # A narrow band, as from a thermal camera.


def to_rgb(pixels: np.ndarray, window: Window | None) -> np.ndarray:
    """Loaded pixels as uint8 [H, W, 3]. Alpha is dropped; 16-bit levels go through `window`."""
    pixels = _colours(pixels)
    if pixels.dtype == np.uint16:
        if window is None and pixels.max() < 2**14:
            raise InputError(
                "this 16-bit image may hold 10- to 14-bit data, and the model's own images were 8-bit, so "
                "its white level is unknown: convert it to 8 bits, or build the model from 16-bit images"
            )
        low, high = window or (0, 65535)
        table = np.clip((np.arange(65536) - low) * (255 / (high - low)), 0, 255).round().astype(np.uint8)
        pixels = table[pixels]
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def resize(rgb: np.ndarray, height: int, width: int) -> np.ndarray:
    """Antialiased bicubic resizing of the whole picture."""
    return np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))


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
    # The later frames of a phone's MPO file are previews; in other formats they are more pictures.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError("the file holds several pages or frames: save each as its own image")
    return image


def _decode(data: bytes, least_side: int | None) -> np.ndarray:
    image = _open(data)
    if image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1]) and image.format in ("PNG", "TIFF"):
        # Pillow keeps only the high byte of 16-bit colour.
        deep = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if deep is None:
            raise InputError("the image is damaged: its 16-bit pixels do not decode")
        return deep[..., ::-1]
    if least_side:
        image.draft(None, (least_side, least_side))
    return _from_pil(image)


def _from_pil(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() > 65535:
            raise InputError("the image has signed or 32-bit levels: save it with 8 or 16 unsigned bits")
        return levels.astype(np.uint16)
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
