"""A search's marked examples, made ready for each segmenter."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import images, masks
from .cache import Cache
from .cycle import Exemplar, Target
from .errors import InputError
from .exposure import Exposure
from .graphs import Run
from .matching import Matching
from .proposals import Ranking
from .results import TRAINED
from .scene import Query, Scene
from .search import Search
from .settings import InspectorSettings
from .tiling import MAX_TILES, Grid, choose_scale, in_pixels

RESTORED_SUPPORTS = 3
RESTORED_TILES = 4


@dataclass(frozen=True)
class Examples:
    """All that a search's supports and good images come to."""

    exemplars: Mapping[str, Mapping[str, Exemplar]]  # By defect, then by segmenter.
    good: int
    window: images.Window | None
    exposure: Exposure

    @property
    def nbytes(self) -> int:
        return sum(
            exemplar.seeker.nbytes + sum(target.scene.nbytes + target.mask.nbytes for target in exemplar.targets)
            for each in self.exemplars.values()
            for exemplar in each.values()
        )


def prepare(run: Run, search: Search, cache: Cache, settings: InspectorSettings) -> Examples:
    """Each defect gets a scale and a prompt of its own, so its answer does not depend on the others."""
    pictures = _decode(search)
    window = images.find_window(pictures[data] for data in search.support_images) or settings.window
    marks: dict[str, dict[bytes, np.ndarray]] = {name: {} for name in search.support_defects}
    supports = zip(search.support_images, search.support_masks, search.support_defects, strict=True)
    for number, (data, encoded_mask, name) in enumerate(supports, 1):
        with images.naming(None, f"the mask of support {number}"):
            mask = masks.load(encoded_mask, images.size(pictures[data]))
        marks[name][data] = mask | marks[name].get(data, False)  # One image may come with several masks.
    scales = {
        name: max(choose_scale(images.size(pictures[data]), masks.thickness(mask)) for data, mask in marked.items())
        for name, marked in marks.items()
    }
    needed = {(data, scales[name]) for name, marked in marks.items() for data in (*marked, *search.good)}
    tiles = sum(len(Grid(images.size(pictures[data]), scale).tiles) for data, scale in needed)
    if tiles > MAX_TILES:
        raise InputError(f"the supports and good images need {tiles} tiles, and the limit is {MAX_TILES}: send fewer")

    def scene(data: bytes, scale: float, segmenter: str) -> Scene:
        key = hashlib.sha256(data).digest(), scale, window, segmenter
        query = Query(run, pictures[data], settings.tiles_at_once)
        return cache.get(key, lambda: query.scene(scale, window, segmenter))

    def exemplar(name: str, segmenter: str) -> Exemplar:
        marked = [(scene(data, scales[name], segmenter), mask) for data, mask in marks[name].items()]
        if segmenter == TRAINED:
            return trained_exemplar(name, scales[name], marked)
        good, targets = (scene(data, scales[name], segmenter) for data in search.good), _targets(marked)
        return Exemplar(name, scales[name], Matching.of(marked, good, len(search.good), targets[0]), targets)

    exemplars = {name: {segmenter: exemplar(name, segmenter) for segmenter in settings.cascade} for name in marks}
    shown = (item for marked in marks.values() for item in marked.items())
    exposure = Exposure.summary(Exposure.of(images.to_rgb(pictures[data], window), mask) for data, mask in shown)
    return Examples(exemplars, len(search.good), window, exposure)


def trained_exemplar(name: str, scale: float, marked: Sequence[tuple[Scene, np.ndarray]]) -> Exemplar:
    return Exemplar(name, scale, Ranking.of(marked), _targets(marked))


def _decode(search: Search) -> dict[bytes, np.ndarray]:
    roles = ("support", search.support_images), ("good image", search.good)
    named = {data: f"{role} {number}" for role, encoded in roles for number, data in enumerate(encoded, 1)}

    def each(read: Callable[[bytes], Any]) -> Iterator[Any]:
        for data, name in named.items():
            with images.naming(None, name):
                yield read(data)

    if sum(map(math.prod, each(images.size))) > 2 * images.MAX_PIXELS:
        raise InputError(f"the supports and good images are over {2 * images.MAX_PIXELS:,} pixels together: send fewer")
    return dict(zip(named, each(images.load), strict=True))


def _targets(marked: Sequence[tuple[Scene, np.ndarray]]) -> list[Target]:
    return [_target(scene, mask) for scene, mask in marked[:RESTORED_SUPPORTS]]


def _target(scene: Scene, mask: np.ndarray) -> Target:
    scaled = scene.grid.scale_mask(mask)
    marked = [(int(scaled[in_pixels(view.tile.own)].sum()), view) for view in scene.views]
    views = [view for area, view in sorted(marked, key=lambda item: -item[0])[:RESTORED_TILES] if area]
    within = np.zeros_like(scaled)
    for view in views:
        within[in_pixels(view.tile.own)] = True
    return Target(replace(scene, views=views), scaled & within)
