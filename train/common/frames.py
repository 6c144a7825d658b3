"""Learn what a model's frames look like from its own images, without learning from a faulty one."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from ...core.classifier import measure
from ...core.errors import InputError
from ...core.imaging import images, masks
from ...core.imaging.faults import EXPOSURE_FAULTS
from ...core.imaging.frame_checks import FrameReference, find_outliers
from ...core.imaging.frame_limits import PartLimits
from ...core.imaging.frame_measures import FrameMeasures
from ...core.imaging.preprocessing import Preprocessing
from ...core.progress import console, track
from ...dataset.samples import Sample

Classes = Mapping[str, Sequence[Path]]

LEAST_CLASS = 2  # Images that a class must be left with.
COMPARED_IMAGES = 40  # Of each class, to tell photographs from one camera's frames.
# In levels. Between colour thumbnails of 6 x 6 pixels, most photographs are further than this from any other.
PHOTOGRAPH_DISTANCE = 30.0


def of_product(samples: Sequence[Sample], window: images.Window | None) -> FrameReference:
    """A faulty good image is refused, since it would teach that the fault is normal.

    A marked image that looks faulty may owe that to its defect. It is only kept out of the reference.
    """
    measures = []
    for sample in track(samples, "Checking frames"):
        pixels, marks = sample.load()
        with images.naming(sample.path):
            rgb = images.to_rgb(pixels, window)
        measures.append(FrameMeasures.of(rgb, masks.union(marks.values()) if marks else None))
    usable = []
    for sample, measured, fault in zip(samples, measures, find_outliers(measures), strict=True):
        if fault is None:
            usable.append(measured)
        elif not sample.defects and fault.name == "cropped":
            console.print(f"{sample.path} is smaller than the other images, so frames of its size will pass too.")
            usable.append(measured)
        elif not sample.defects:
            raise InputError(f"{sample.path} is {fault.name} next to the product's other images: remove it")
    return FrameReference.of(usable or measures)


def of_classes(
    classes: Classes, window: images.Window | None, input_side: int
) -> tuple[dict[str, list[Path]], FrameReference]:
    """The classes without their faulty images, each of which is named, and the reference that the rest give.

    An image is judged against its own class, since a class may be called `empty` or `blurred`.
    """
    measures: dict[Path, FrameMeasures] = {}
    thumbnails: dict[Path, np.ndarray] = {}
    for path in track([path for paths in classes.values() for path in paths], "Checking frames"):
        with images.naming(path):
            rgb, measures[path] = measure(path, Preprocessing(input_side), window)
        thumbnails[path] = cv2.resize(rgb, (6, 6), interpolation=cv2.INTER_AREA)
    varied = _are_varied([[thumbnails[path] for path in paths] for paths in classes.values()])
    photographs = varied and PartLimits.of([*measures.values()]) is None

    kept: dict[str, list[Path]] = {name: [] for name in classes}
    for name, paths in classes.items():
        for path, fault in zip(paths, find_outliers([measures[path] for path in paths]), strict=True):
            if fault is None or (photographs and fault.name not in EXPOSURE_FAULTS) or fault.name == "cropped":
                kept[name].append(path)
                continue
            problem = f"{path} is {fault.name} next to the other images of {name!r}"
            if len(paths) <= LEAST_CLASS:
                raise InputError(f"{problem}: replace it")
            console.print(f"{problem}, and is left out.")
    usable = [measures[path] for paths in kept.values() for path in paths]
    return kept, FrameReference.of_photographs(usable) if photographs else FrameReference.of(usable, input_side)


def _are_varied(thumbnails_by_class: Sequence[Sequence[np.ndarray]]) -> bool:
    """Whether the typical image is in colour, and unlike all the others of its class."""
    nearest, saturations = [], []
    for thumbnails in thumbnails_by_class:
        chosen = np.array(thumbnails[:: max(1, len(thumbnails) // COMPARED_IMAGES)], np.float32)
        saturations.extend(np.ptp(chosen, axis=-1).mean(axis=(1, 2)))
        vectors = chosen.reshape(len(chosen), -1)
        distances = cdist(vectors, vectors) / np.sqrt(vectors.shape[1])
        np.fill_diagonal(distances, np.inf)
        nearest.extend(distances.min(axis=1))
    return bool(np.median(nearest) > PHOTOGRAPH_DISTANCE and np.median(saturations) > 5)
