"""Answer an inspection request, from its supports, from an enrolled product, or from both."""

from collections.abc import Iterator
from dataclasses import replace

from ..cache import Cache
from ..errors import InputError, UnknownExamplesError
from ..imaging import images
from ..imaging.frame_measures import FrameMeasures
from ..results import GENERAL, Finding, Inspection
from ..runtime.graphs import Run
from . import cycle, enrolled, supports
from .encoding import Query
from .request import Request
from .settings import InspectorSettings

CACHE_BYTES = 512 * 2**20


class Inspector:
    """Threads may share it."""

    def __init__(self, run: Run, settings: InspectorSettings, model: str = "", release: str = "") -> None:
        self.run, self.settings, self.model, self.release = run, settings, model, release
        self._cache = Cache(CACHE_BYTES)

    def inspect(self, source: images.Source, request: Request) -> Inspection:
        product, cascade = self.settings.product, self._cascade(request)
        if not product and (request.defects or not request.has_examples):
            raise InputError(
                f"the model {self.model!r} has no enrolled defects: send a support image and its mask, or a good image"
            )
        if request.gate and request.gate not in self.settings.gates:
            raise InputError(f"there is no gate {request.gate!r}; there are: {', '.join(self.settings.gates)}")
        query = Query(self.run, source, self.settings.tiles_at_once)
        examples = self.prepare(request) if request.has_examples else None
        findings = self._one_shot(query, request, examples, cascade) if examples else []
        # Supports say what to look for. Golden samples do not, so an enrolled product still looks for its defects.
        if product and (request.defects or not (examples and examples.exemplars)):
            own = enrolled.look(query, self.settings.window, product, cascade, request.defects, request.threshold)
            findings = _one_for_each_name([*findings, *own])
        return Inspection(self.model, self.release, tuple(findings))

    def holds(self, request: Request) -> bool:
        """Whether the request's examples are encoded already."""
        return request.key in self._cache

    def prepare(self, request: Request) -> supports.EncodedSupports:
        """The request's examples, encoded once for all the queries that follow."""
        return self._cache.get(request.key, lambda: self._prepare(request))

    def _cascade(self, request: Request) -> tuple[str, ...]:
        cascade = tuple(self.settings.cascade)
        if request.segmenter and request.segmenter not in cascade:
            raise InputError(
                f"the model {self.model!r} has no {request.segmenter!r} segmenter: use {' or '.join(cascade)}"
            )
        return (request.segmenter,) if request.segmenter else cascade

    def _prepare(self, request: Request) -> supports.EncodedSupports:
        if request.reference:
            raise UnknownExamplesError
        return supports.prepare(self.run, request, self._cache, self.settings)

    def _one_shot(
        self, query: Query, request: Request, examples: supports.EncodedSupports, cascade: tuple[str, ...]
    ) -> list[Finding]:
        """A finding for each of the supports' defects, and for differences from the good images.

        A faulty frame is an error.
        """
        if twice := set(request.defects) & set(examples.exemplars):
            raise InputError(f"{twice.pop()!r} names both a support and an enrolled defect")
        for by_segmenter in examples.exemplars.values():
            query.check(by_segmenter[cascade[0]].scale)
        fault = examples.frames.fault(FrameMeasures.of(query.rgb(examples.window)))
        if fault and fault.certain:
            raise fault.error()
        findings = list(self._search(query, request, examples, cascade))
        if examples.golden:
            explained = [finding.mask for finding in findings if finding.found and finding.mask is not None]
            compared = examples.golden.look(query.rgb(examples.window), request.threshold, explained)
            findings = _one_for_each_name([*findings, *compared])
        passes = not any(finding.found for finding in findings)
        if fault and passes:
            raise fault.error()
        # A frame that the trained segmenter has failed is not encoded a second time only to name the cause.
        if passes or all(finding.segmenter == GENERAL for finding in findings):
            fault = examples.unlikeness(query)
            if fault and (fault.certain or passes):
                raise fault.error()
        return findings

    def _search(
        self, query: Query, request: Request, examples: supports.EncodedSupports, cascade: tuple[str, ...]
    ) -> Iterator[Finding]:
        """For each defect, the first segmenter that finds it answers, and otherwise the last."""
        for by_segmenter in examples.exemplars.values():
            for segmenter in cascade:
                exemplar, gate = by_segmenter[segmenter], self.settings.cascade[segmenter][request.gate or "default"]
                threshold = gate.threshold_for(examples.good) if request.threshold is None else request.threshold
                encoded = query.encoded(exemplar.scale, examples.window, segmenter)
                finding = cycle.look(encoded, exemplar, gate, threshold, request.both_passes, request.all_masks)
                if finding.found or segmenter == cascade[-1]:
                    yield replace(finding, segmenter=segmenter)
                    break


def _one_for_each_name(findings: list[Finding]) -> list[Finding]:
    """Two checks can report the same name. The first one that found something is kept."""
    by_name: dict[str, Finding] = {}
    for finding in findings:
        if finding.defect not in by_name or (finding.found and not by_name[finding.defect].found):
            by_name[finding.defect] = finding
    return list(by_name.values())
