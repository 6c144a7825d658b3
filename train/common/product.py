"""A product's images, read and checked once before any long work."""

import hashlib
import statistics
from collections import Counter
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.imaging import images, masks
from ...core.imaging.frame_checks import Exposure
from ...core.imaging.tiling import Grid, choose_scale
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.settings import UNKNOWN, Controls
from ...core.progress import track
from ...core.results import GENERAL
from ...core.runtime.graphs import Run
from ...dataset.parts import PartOf
from ...dataset.reading import read_product
from ...dataset.samples import Sample


class Product:
    """`scale` is the finest that any of its defects usually needs."""

    def __init__(self, root: Path, part_of: PartOf, controls: Controls) -> None:
        self.samples = read_product(root)
        self.counts = Counter(defect for sample in self.samples for defect in sample.defects)
        self.defects = sorted(self.counts)
        if UNKNOWN in self.defects:
            raise InputError(f"{UNKNOWN!r} is the name of whatever was not enrolled: rename that defect")
        self.parts: dict[Sample, str] = {}
        self.digests: dict[Sample, str] = {}
        by_content, extremes = {}, []
        scales: dict[str, list[float]] = {name: [] for name in (*self.defects, UNKNOWN)}
        for sample in track(self.samples, "Reading images"):
            pixels, marks = sample.load()
            size = pixels.shape[0], pixels.shape[1]
            with images.naming(sample.path):
                controls.ignored(size)
            # Copies of one picture show one part, whatever they are called.
            self.digests[sample] = hashlib.sha256(pixels.tobytes()).hexdigest()[:16]
            self.parts[sample] = by_content.setdefault(self.digests[sample], part_of(sample.path))
            extremes.append(np.stack([pixels.min(axis=0), pixels.max(axis=0)]))
            scales[UNKNOWN].append(choose_scale(size, np.inf))
            for name, mask in marks.items():
                scales[name].append(choose_scale(size, masks.thickness(mask)))
        self.window = images.find_window(extremes)
        self.scale = max(map(statistics.median_high, scales.values()))
        self.exposure = self._check_exposures()

    def rgb(self, sample: Sample) -> np.ndarray:
        return images.to_rgb(images.load(sample.path), self.window)

    def encoded(self, run: Run, sample: Sample, segmenter: str = GENERAL) -> EncodedImage:
        with images.naming(sample.path):
            return EncodedImage.encode(run, self.rgb(sample), self.scale, segmenter)

    def cover(self, sample: Sample) -> np.ndarray:
        """[defects, patches down, patches across]: the marked share of each patch."""
        pixels, marks = sample.load()
        grid = Grid((pixels.shape[0], pixels.shape[1]), self.scale)
        cover = np.zeros((len(self.defects), *grid.patches), np.float32)
        for name, mask in marks.items():
            cover[self.defects.index(name)] = grid.cover(mask)
        return cover

    def _check_exposures(self) -> Exposure:
        """One black frame among the good images would teach that a dead lamp is normal."""
        exposures = {}
        for sample in self.samples:
            pixels, marks = sample.load()
            skip = masks.union(marks.values()) if marks else None
            exposures[sample] = Exposure.of(images.to_rgb(pixels, self.window), skip)
        typical = Exposure.summary(exposures.values(), statistics.median, statistics.median)
        usable = []
        for sample, exposure in exposures.items():
            if not (fault := typical.fault(exposure)):
                usable.append(exposure)
            elif not sample.defects:
                raise InputError(f"{sample.path} is {fault} next to the product's other images: remove it")
        return Exposure.summary([typical, *usable])
