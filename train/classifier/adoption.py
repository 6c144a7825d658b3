"""Take over a classifier that the user has trained, with its own preprocessing and class order."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from ...core.errors import InputError
from ...core.imaging.preprocessing import Preprocessing
from ..common import pretrained
from .knowledge import concepts

TOLERANCE = 0.5  # Grey levels, on average: libraries round their resampling differently.


def find_preprocessing(name: str) -> Preprocessing:
    """The `Preprocessing` that repeats the model's own image processor on drawn pictures of awkward sizes."""
    processor, size = pretrained.load_processor(name), pretrained.input_size(name)
    normalise, generator = pretrained.Normalise(*pretrained.input_statistics(name)), np.random.default_rng(0)
    probes = [
        cv2.resize(generator.integers(0, 256, (h // 3, w // 3, 3), np.uint8), (w, h), interpolation=cv2.INTER_NEAREST)
        for h, w in ((301, 421), (517, 333), (300, 455), (411, 302))
    ]
    expected = torch.cat([processor(Image.fromarray(probe), return_tensors="pt")["pixel_values"] for probe in probes])

    def error(preprocessing: Preprocessing) -> float:
        framed = normalise(torch.tensor(np.stack([preprocessing.apply(probe) for probe in probes])))
        return float(((framed - expected) * normalise.deviation).abs().mean())

    filters = (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS)
    choices = itertools.product(_scales(processor, size), (True, False), map(int, filters), (True, False))
    if expected.shape[2:] == (size, size):
        best = min((Preprocessing(size, *choice, reduced_jpeg=False) for choice in choices), key=error)
        if error(best) <= TOLERANCE:
            return best
    raise InputError(f"the preprocessing of {name!r} is not a resize and a square centre crop: give it as --backbone")


def find_rows(labels: Mapping[int, str], classes: Sequence[str]) -> list[int]:
    """The head's row for each class: by name or, for a model that names none of them, in order."""
    exact = {label: row for row, label in labels.items()}
    rows = [
        [exact[name]] if name in exact else [row for row, label in labels.items() if concepts(name) & concepts(label)]
        for name in classes
    ]
    if not any(rows) and len(classes) == len(labels):
        return sorted(labels)
    for name, found in zip(classes, rows, strict=True):
        if len(found) != 1 or rows.count(found) > 1:
            offered = [labels[row] for row in found] or list(labels.values())[:20]
            raise InputError(f"the folder {name!r} must be named after one of the classifier's labels: {offered}")
    return [row for (row,) in rows]


def _scales(processor: Any, size: int) -> set[int]:
    """The lengths that the processor's settings could mean a picture to be scaled to."""
    settings = getattr(processor, "data_config", None) or processor.to_dict()
    stated = [side for side in dict(settings.get("size") or {}).values() if side]
    return {side for side in (size, int(size / (settings.get("crop_pct") or 1)), *stated) if side >= size}
