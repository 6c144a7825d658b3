"""A request's marked examples, made ready for each segmenter."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..cache import Cache
from ..errors import InputError
from ..imaging import images, masks
from ..imaging.faults import UNUSABLE, Fault
from ..imaging.frame_checks import FrameReference, find_outliers
from ..imaging.frame_measures import FrameMeasures
from ..imaging.tiling import MAX_TILES, Grid, choose_scale, in_pixels
from ..results import GENERAL, TRAINED
from ..runtime.graphs import Run
from .cycle import Exemplar, Target
from .dinov import Ranking
from .encoding import EncodedImage, Query
from .golden import GoldenSamples
from .likeness import Overview, find_fault
from .matcher import Matching, clear_patches
from .request import Request
from .settings import InspectorSettings

RESTORED_SUPPORTS = 3
RESTORED_TILES = 4


@dataclass(frozen=True)
class EncodedSupports:
    """All that a request's supports and good images come to."""

    exemplars: Mapping[str, Mapping[str, Exemplar]]  # By defect, then by segmenter.
    good: int
    window: images.Window | None
    frames: FrameReference
    golden: GoldenSamples | None
    overviews: Mapping[float, Sequence[Overview]]  # By scale.

    @property
    def nbytes(self) -> int:
        overviews = sum(overview.nbytes for each in self.overviews.values() for overview in each)
        golden = self.golden.nbytes if self.golden else 0
        return (
            overviews
            + golden
            + sum(
                exemplar.segmenter.nbytes
                + sum(target.encoded.nbytes + target.mask.nbytes for target in exemplar.targets)
                for each in self.exemplars.values()
                for exemplar in each.values()
            )
        )

    def unlikeness(self, query: Query) -> Fault | None:
        """What the query's features show to be wrong with it, unless it is like the examples of some scale."""
        fault = None
        shows_part = self.frames.part_limits(query.size) is not None
        for scale, examples in self.overviews.items():
            overview = Overview.of(query.encoded(scale, self.window))
            if not (fault := find_fault(overview, examples, shows_part)):
                break
        return fault


def prepare(run: Run, request: Request, cache: Cache, settings: InspectorSettings) -> EncodedSupports:
    """Each defect gets a scale and a prompt of its own, so its answer does not depend on the others."""
    pictures = _decode(request)
    window = images.find_window(pictures[data] for data in request.support_images or request.good) or settings.window
    marks: dict[str, dict[bytes, np.ndarray]] = {name: {} for name in request.support_defects}
    all_marks: dict[bytes, np.ndarray] = {}
    given = zip(request.support_images, request.support_masks, request.support_defects, strict=True)
    for number, (data, encoded_mask, name) in enumerate(given, 1):
        with images.naming(None, f"the mask of support {number}"):
            mask = masks.load(encoded_mask, images.size(pictures[data]))
        marks[name][data] = mask | marks[name].get(data, False)  # One image may come with several masks.
        all_marks[data] = mask | all_marks.get(data, False)
    scales = {
        name: max(choose_scale(images.size(pictures[data]), masks.thickness(mask)) for data, mask in marked.items())
        for name, marked in marks.items()
    }
    needed = {(data, scales[name]) for name, marked in marks.items() for data in (*marked, *request.good)}
    tiles = sum(len(Grid(images.size(pictures[data]), scale).tiles) for data, scale in needed)
    if tiles > MAX_TILES:
        raise InputError(f"the supports and good images need {tiles} tiles, and the limit is {MAX_TILES}: send fewer")
    measures = {
        data: FrameMeasures.of(images.to_rgb(pixels, window), all_marks.get(data)) for data, pixels in pictures.items()
    }
    _check_good(request, measures)

    overviews: dict[float, dict[bytes, Overview]] = {scale: {} for scale in scales.values()}

    def encoded(data: bytes, scale: float, segmenter: str) -> EncodedImage:
        key = hashlib.sha256(data).digest(), scale, window, segmenter
        query = Query(run, pictures[data], settings.tiles_at_once)
        image = cache.get(key, lambda: query.encoded(scale, window, segmenter))
        # Taken now, since the cache may not have room to keep every image until the end.
        if segmenter == GENERAL and data not in overviews[scale]:
            clear = clear_patches(image.grid.cover(all_marks[data])) if data in all_marks else None
            overviews[scale][data] = Overview.of(image, clear)
        return image

    def exemplar(name: str, segmenter: str) -> Exemplar:
        marked = [(encoded(data, scales[name], segmenter), mask) for data, mask in marks[name].items()]
        if segmenter == TRAINED:
            return trained_exemplar(name, scales[name], marked)
        good = (encoded(data, scales[name], segmenter) for data in request.good)
        targets = _targets(marked)
        return Exemplar(name, scales[name], Matching.of(marked, good, len(request.good), targets[0]), targets)

    exemplars = {name: {segmenter: exemplar(name, segmenter) for segmenter in settings.cascade} for name in marks}
    golden = None
    if request.good:
        golden = GoldenSamples.of(
            good=[images.to_rgb(pictures[data], window) for data in dict.fromkeys(request.good)],
            marked=[(images.to_rgb(pictures[data], window), mask) for data, mask in all_marks.items()],
        )
    return EncodedSupports(
        exemplars=exemplars,
        good=len(request.good),
        window=window,
        frames=FrameReference.of([*measures.values()]),
        golden=golden,
        overviews={scale: [*each.values()] for scale, each in overviews.items()},
    )


def _check_good(request: Request, measures: dict[bytes, FrameMeasures]) -> None:
    """One black frame among the good images would teach that a dead lamp is normal."""
    faults = dict(zip(measures, find_outliers([*measures.values()]), strict=True))
    for number, data in enumerate(request.good, 1):
        if (fault := faults[data]) and fault.name in UNUSABLE:
            raise InputError(f"good image {number} is {fault.name} next to the other examples: leave it out")


def trained_exemplar(name: str, scale: float, marked: Sequence[tuple[EncodedImage, np.ndarray]]) -> Exemplar:
    return Exemplar(name, scale, Ranking.of(marked), _targets(marked))


def _decode(request: Request) -> dict[bytes, np.ndarray]:
    roles = ("support", request.support_images), ("good image", request.good)
    named = {data: f"{role} {number}" for role, files in roles for number, data in enumerate(files, 1)}

    def each(read: Callable[[bytes], Any]) -> Iterator[Any]:
        for data, name in named.items():
            with images.naming(None, name):
                yield read(data)

    if sum(map(math.prod, each(images.size))) > 2 * images.MAX_PIXELS:
        raise InputError(f"the supports and good images are over {2 * images.MAX_PIXELS:,} pixels together: send fewer")
    return dict(zip(named, each(images.load), strict=True))


def _targets(marked: Sequence[tuple[EncodedImage, np.ndarray]]) -> list[Target]:
    return [_target(encoded, mask) for encoded, mask in marked[:RESTORED_SUPPORTS]]


def _target(encoded: EncodedImage, mask: np.ndarray) -> Target:
    scaled = encoded.grid.scale_mask(mask)
    marked = [(int(scaled[in_pixels(tile.own)].sum()), tile) for tile in encoded.tiles]
    tiles = [tile for area, tile in sorted(marked, key=lambda item: -item[0])[:RESTORED_TILES] if area]
    within = np.zeros_like(scaled)
    for tile in tiles:
        within[in_pixels(tile.own)] = True
    return Target(replace(encoded, tiles=tiles), scaled & within)
