"""Answer an inspection request, from its supports, from an enrolled product, or from both."""

from collections.abc import Callable, Iterator

import numpy as np

from . import cycle, enrolled, exemplars, images
from .cache import Cache
from .errors import InputError
from .exposure import Exposure
from .graphs import Run
from .results import Finding, Inspection
from .scene import Scene
from .search import Search
from .settings import InspectorSettings

CACHE_BYTES = 512 * 2**20

Encoded = Callable[[float, images.Window | None], Scene]


class Inspector:
    def __init__(self, run: Run, settings: InspectorSettings, model: str = "", release: str = "") -> None:
        self.run, self.settings, self.model, self.release = run, settings, model, release
        self._cache = Cache(CACHE_BYTES)

    def inspect(self, source: images.Source, search: Search) -> Inspection:
        product = self.settings.product
        wants_enrolled = bool(search.defects) or not search.support_images
        if wants_enrolled and not product:
            raise InputError(f"the model {self.model!r} has no enrolled defects: send a support image and its mask")
        if search.gate and search.gate not in self.settings.gates:
            raise InputError(f"there is no gate {search.gate!r}; there are: {', '.join(self.settings.gates)}")
        if twice := set(search.defects) & set(search.support_defects):
            raise InputError(f"{twice.pop()!r} names both a support and an enrolled defect")
        pixels = images.load(source)
        scenes: dict[tuple[float, images.Window | None], Scene] = {}

        def encoded(scale: float, window: images.Window | None) -> Scene:
            """Once a scale, however many defects and passes use it."""
            key = scale, window if pixels.dtype == np.uint16 else None
            if key not in scenes:
                scenes[key] = Scene.encode(self.run, images.to_rgb(pixels, window), scale)
            return scenes[key]

        findings = list(self._one_shot(pixels, encoded, search)) if search.support_images else []
        if wants_enrolled and product:
            rgb = images.to_rgb(pixels, self.settings.window)
            scene = None if product.exposure.fault(Exposure.of(rgb)) else encoded(product.scale, self.settings.window)
            findings += enrolled.look(scene, (rgb.shape[0], rgb.shape[1]), product, search.defects, search.threshold)
        return Inspection(self.model, self.release, tuple(findings))

    def _one_shot(self, pixels: np.ndarray, encoded: Encoded, search: Search) -> Iterator[Finding]:
        examples = self._cache.get(
            search.key, lambda: exemplars.prepare(self.run, search, self._cache, self.settings.window)
        )
        if fault := examples.exposure.fault(Exposure.of(images.to_rgb(pixels, examples.window))):
            raise InputError(f"the frame is {fault} next to the supports: check the lamp, the lens and the exposure")
        gate = self.settings.gates[search.gate or "default"]
        threshold = gate.threshold_for(len(search.good)) if search.threshold is None else search.threshold
        for exemplar in examples.exemplars:
            yield cycle.look(encoded(exemplar.scale, examples.window), exemplar, gate, threshold, search.both_passes)
