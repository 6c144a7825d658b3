"""Choose the window of 16-bit levels that is mapped to 0..255, and apply it."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ..errors import InputError

Window = tuple[int, int]  # The levels that become 0 and 255.
Range = tuple[int, int]  # The darkest and the brightest level of one picture.

WHITE = 65535
SAMPLED_SIDE = 1024  # A larger picture is measured on every nth row and column.
MEDIAN_SIDE = 5  # A median of this side removes single pixels, small clusters, and up to two rows or columns.
LEAST_SPAN = 64  # A narrower band is not stretched further, since that would only amplify noise.
ODD_SHARE = 0.02  # Up to this share of a set's pictures, and at least one, may be unlike the rest.
ODD_FACTOR = 4  # They are left out when they alone would make the window this many times as wide.


def measure(colours: np.ndarray) -> Range | None:
    """The levels that a picture [H, W, 1 or 3] uses, without its hot and dead pixels. None if it is 8-bit.

    An extreme level is left out when it is both isolated and rare. A small bright part on a dark ground counts,
    because it survives a median filter. A fine texture counts, because it is not rare.
    """
    if colours.dtype != np.uint16:
        return None
    sample = _sampled(colours)
    side = min(sample.shape[:2])
    levels = _unclipped(sample)
    if not levels.size:
        return int(sample.min()), int(sample.max())
    if side < MEDIAN_SIDE:
        return int(levels.min()), int(levels.max())

    rare = min(0.25, 0.01 + 4 / side)  # 1% of the pixels, and four whole rows or columns.
    common = np.quantile(levels, [rare, 1 - rare], method="nearest")
    border = MEDIAN_SIDE // 2  # The filter's padding repeats the outer rows, so a hot one would survive there.
    smooth = cv2.medianBlur(sample, MEDIAN_SIDE)[border:-border, border:-border]
    kept = np.concatenate([common, _unclipped(smooth)])
    return int(kept.min()), int(kept.max())


def choose_window(ranges: Iterable[Range | None]) -> Window | None:
    """One window for a set of pictures, from what `measure` gave for each. None if all are 8-bit."""
    measured = list(ranges)
    deep = [each for each in measured if each]
    if not deep:
        return None
    # 8-bit pictures are never stretched. Where they are a real part of the set, the others must not be either.
    may_stretch = len(measured) - len(deep) <= _most_odd(measured)
    lows = sorted(low for low, _ in deep)
    highs = sorted((high for _, high in deep), reverse=True)
    odd = _most_odd(deep)
    of_all = _window(lows[0], highs[0], may_stretch)
    of_usual = _window(lows[odd], highs[odd], may_stretch)
    return of_usual if _width(of_all) >= ODD_FACTOR * _width(of_usual) else of_all


def to_eight_bits(colours: np.ndarray, window: Window | None) -> np.ndarray:
    """uint16 [H, W, 1 or 3] as uint8. A picture that the window would ruin is refused."""
    if window is None:
        _check_full_range(colours)
    else:
        _check_within(colours, window)
    low, high = window or (0, WHITE)
    scaled = (np.arange(WHITE + 1) - low) * (255 / (high - low))
    table = scaled.clip(0, 255).round().astype(np.uint8)
    return table[colours]


def _check_full_range(colours: np.ndarray) -> None:
    used = measure(colours)
    if used and used[1] < 2**14:
        raise InputError(
            "this 16-bit image may hold 10- to 14-bit data, and the model's own images were 8-bit, so "
            "its white level is unknown: convert it to 8 bits, or build the model from 16-bit images"
        )


def _check_within(colours: np.ndarray, window: Window) -> None:
    """Left-aligned data would turn white in the window of right-aligned data, and its defects with it."""
    sample = _sampled(colours)
    far_above = np.count_nonzero(_unclipped(sample) > min(2 * window[1], WHITE))
    if far_above > sample.size / 4:
        raise InputError(
            f"this image's levels lie far above those of the model's other images, which end at {window[1]}: "
            "save it with the same bit depth and alignment as those"
        )


def _sampled(colours: np.ndarray) -> np.ndarray:
    down, across = (max(1, side // SAMPLED_SIDE) for side in colours.shape[:2])
    return np.ascontiguousarray(colours[::down, ::across])


def _unclipped(levels: np.ndarray) -> np.ndarray:
    """0 and 65535 are black and white in every window. Cameras also use them for padding and for invalid pixels."""
    return levels[(levels > 0) & (levels < WHITE)]


def _most_odd(pictures: Sequence[object]) -> int:
    """Of one or two pictures, there is no telling which is the odd one."""
    return max(1, int(ODD_SHARE * len(pictures))) if len(pictures) > 2 else 0


def _window(low: int, high: int, may_stretch: bool) -> Window:
    bits = max(8, high.bit_length() + high.bit_length() % 2)  # Sensors have 8, 10, ... 16 bits.
    full = 2**bits - 1
    span = max(high - low, LEAST_SPAN)
    if may_stretch and span * 8 < full:  # A narrow band, as from a thermal camera.
        return max(0, low - span // 2), high + span // 2
    return 0, full


def _width(window: Window) -> int:
    return window[1] - window[0]
