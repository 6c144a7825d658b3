"""A product's images, read and checked once before any long work."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ...core.errors import InputError
from ...core.imaging import images, levels, masks
from ...core.imaging.tiling import Grid, choose_scale
from ...core.inspection.encoding import EncodedImage
from ...core.inspection.settings import UNKNOWN, Controls
from ...core.progress import console, track
from ...core.results import GENERAL
from ...core.runtime.graphs import Run
from ...dataset.digests import digest
from ...dataset.parts import PartOf
from ...dataset.reading import read_product
from ...dataset.samples import Sample
from . import frames, repeats

BOX_TO_DEFECT = 2  # A box is taken to be this many times as thick as the defect in it.
DESCRIPTOR_GRID = 4  # Features are averaged over this many cells a side, to find repeated pictures by.


class Product:
    """`scale` is the finest that any of its defects usually needs.

    `unlocated` has, for each sample, the defects that it is known to show with no mask or box to say where.
    """

    def __init__(self, source: Path | Sequence[Sample], part_of: PartOf, controls: Controls) -> None:
        self.samples = read_product(source) if isinstance(source, Path) else list(source)
        self.counts = Counter(defect for sample in self.samples for defect in sample.defects)
        self.defects = sorted(self.counts)
        if UNKNOWN in self.defects:
            raise InputError(f"{UNKNOWN!r} is the name of whatever was not enrolled: rename that defect")
        self.parts: dict[Sample, str] = {}
        self.digests: dict[Sample, str] = {}
        self.unlocated: dict[Sample, tuple[str, ...]] = {}
        by_content, ranges = {}, []
        scales: dict[str, list[float]] = defaultdict(list)
        for sample in track(self.samples, "Reading images"):
            pixels, marks = sample.load()
            size = pixels.shape[0], pixels.shape[1]
            with images.naming(sample.path):
                controls.ignored(size)
            # Copies of one picture show one part, whatever they are called.
            self.digests[sample] = digest(pixels)
            self.parts[sample] = by_content.setdefault(self.digests[sample], part_of(sample.path))
            self.unlocated[sample] = tuple(name for name in sample.defects if name not in marks)
            ranges.append(images.level_range(pixels))
            scales[UNKNOWN].append(choose_scale(size, np.inf))
            for name, mask in marks.items():
                thickness = masks.thickness(mask) / (BOX_TO_DEFECT if name in sample.boxed else 1)
                scales[name].append(choose_scale(size, thickness))
        self.window = levels.choose_window(ranges)
        self.scale = max(map(statistics.median_high, scales.values()))
        self.frames = frames.of_product(self.samples, self.window)

    def join_repeats(self, run: Run) -> None:
        """Make one part of the pictures that seem, by their features, to show one. Says so if there are any."""
        distinct = {self.parts[sample]: sample for sample in self.samples}
        names = list(distinct)
        descriptors = np.stack([self._descriptor(run, sample) for sample in track(distinct.values(), "Encoding")])
        joined = dict(zip(names, (names[first] for first in repeats.group_repeats(descriptors)), strict=True))
        self.parts = {sample: joined[part] for sample, part in self.parts.items()}
        if (parts := len(set(self.parts.values()))) < len(self.samples):
            console.print(repeats.describe_repeats(len(self.samples), parts))

    def _descriptor(self, run: Run, sample: Sample) -> np.ndarray:
        features = self.encoded(run, sample).assemble(lambda tile: tile.features[0].transpose(2, 0, 1))
        return functional.adaptive_avg_pool2d(torch.from_numpy(features), DESCRIPTOR_GRID).flatten().numpy()

    def rgb(self, sample: Sample) -> np.ndarray:
        with images.naming(sample.path):
            return images.to_rgb(images.load(sample.path), self.window)

    def encoded(self, run: Run, sample: Sample, segmenter: str = GENERAL) -> EncodedImage:
        rgb = self.rgb(sample)
        with images.naming(sample.path):
            return EncodedImage.encode(run, rgb, self.scale, segmenter)

    def cover(self, sample: Sample) -> np.ndarray:
        """[defects, patches down, patches across]: the share of each patch that is under a mask or a box."""
        pixels, marks = sample.load()
        grid = Grid((pixels.shape[0], pixels.shape[1]), self.scale)
        cover = np.zeros((len(self.defects), *grid.patches), np.float32)
        for name, mask in marks.items():
            cover[self.defects.index(name)] = grid.cover(mask)
        return cover
