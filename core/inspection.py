"""Answer an inspection request, from its supports, from an enrolled product, or from both."""

from collections.abc import Iterator
from dataclasses import replace

from . import cycle, enrolled, exemplars, images
from .cache import Cache
from .errors import InputError, UnknownExamplesError
from .exposure import Exposure
from .graphs import Run
from .results import Finding, Inspection
from .scene import Query
from .search import Search
from .settings import InspectorSettings

CACHE_BYTES = 512 * 2**20


class Inspector:
    """`prepared` counts the searches whose examples had to be encoded."""

    def __init__(self, run: Run, settings: InspectorSettings, model: str = "", release: str = "") -> None:
        self.run, self.settings, self.model, self.release = run, settings, model, release
        self.prepared = 0
        self._cache = Cache(CACHE_BYTES)

    def inspect(self, source: images.Source, search: Search) -> Inspection:
        product, cascade = self.settings.product, self._cascade(search)
        wants_enrolled = bool(search.defects) or not search.has_examples
        if wants_enrolled and not product:
            raise InputError(f"the model {self.model!r} has no enrolled defects: send a support image and its mask")
        if search.gate and search.gate not in self.settings.gates:
            raise InputError(f"there is no gate {search.gate!r}; there are: {', '.join(self.settings.gates)}")
        query = Query(self.run, source, self.settings.tiles_at_once)
        findings = list(self._one_shot(query, search, cascade)) if search.has_examples else []
        if wants_enrolled and product:
            findings += enrolled.look(query, self.settings.window, product, cascade, search.defects, search.threshold)
        return Inspection(self.model, self.release, tuple(findings))

    def _cascade(self, search: Search) -> tuple[str, ...]:
        cascade = tuple(self.settings.cascade)
        if search.segmenter and search.segmenter not in cascade:
            raise InputError(
                f"the model {self.model!r} has no {search.segmenter!r} segmenter: use {' or '.join(cascade)}"
            )
        return (search.segmenter,) if search.segmenter else cascade

    def _prepare(self, search: Search) -> exemplars.Examples:
        if not search.support_images:
            raise UnknownExamplesError
        self.prepared += 1
        return exemplars.prepare(self.run, search, self._cache, self.settings)

    def _one_shot(self, query: Query, search: Search, cascade: tuple[str, ...]) -> Iterator[Finding]:
        """For each defect, the first segmenter that finds it answers, and otherwise the last."""
        examples = self._cache.get(search.key, lambda: self._prepare(search))
        if twice := set(search.defects) & set(examples.exemplars):
            raise InputError(f"{twice.pop()!r} names both a support and an enrolled defect")
        query.check(max(exemplar.scale for each in examples.exemplars.values() for exemplar in each.values()))
        if fault := examples.exposure.fault(Exposure.of(query.rgb(examples.window))):
            raise InputError(f"the frame is {fault} next to the supports: check the lamp, the lens and the exposure")
        for by_segmenter in examples.exemplars.values():
            for segmenter in cascade:
                exemplar, gate = by_segmenter[segmenter], self.settings.cascade[segmenter][search.gate or "default"]
                threshold = gate.threshold_for(examples.good) if search.threshold is None else search.threshold
                scene = query.scene(exemplar.scale, examples.window, segmenter)
                finding = cycle.look(scene, exemplar, gate, threshold, search.both_passes)
                if finding.found or segmenter == cascade[-1]:
                    yield replace(finding, segmenter=segmenter)
                    break
