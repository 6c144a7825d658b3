"""Requests and answers as the named tensors of the public ensembles, in both directions.

Arrays here have no batch axis. Text and encoded images are object arrays of bytes.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from .errors import InputError
from .imaging import images, masks
from .inspection.request import DEFAULT_DEFECT, Request
from .results import Classification, Finding, Inspection, Region

Tensors = Mapping[str, np.ndarray]

NOT_RUN = -1.0  # In place of a score that was not computed.
PROBE = "probe"  # A request with this id is a health check, and stays out of the metrics.


def write_image(source: images.Source) -> Tensors:
    """Files travel as they are; pixels travel raw, which spares an encoding."""
    if images.is_path(source):
        source = images.read_bytes(source)
    if isinstance(source, bytes):
        return {"IMAGE": _strings([source])}
    pixels = images.load(source)
    return {"FRAME" if pixels.dtype == np.uint8 else "FRAME16": pixels}


def read_image(tensors: Tensors) -> bytes | np.ndarray:
    given = [name for name in ("IMAGE", "FRAME", "FRAME16") if name in tensors]
    if len(given) != 1:
        raise InputError("send exactly one of IMAGE, FRAME and FRAME16")
    return tensors["IMAGE"][0] if given == ["IMAGE"] else tensors[given[0]]


def write_request(request: Request) -> Tensors:
    tensors = {
        "SUPPORT": _strings(request.support_images),
        "SUPPORT_MASK": _strings(request.support_masks),
        "SUPPORT_DEFECT": _strings(request.support_defects),
        "GOOD": _strings(request.good),
        "LOOK_FOR": _strings(request.defects),
        "MIN_CONFIDENCE": np.array([] if request.threshold is None else [request.threshold], np.float64),
        "GATE": _strings([request.gate] if request.gate else []),
        "ONLY_SEGMENTER": _strings([request.segmenter] if request.segmenter else []),
        "ALL_MASKS": np.array([True] if request.all_masks else [], bool),
        "SUPPORT_KEY": _strings([request.reference] if request.reference else []),
    }
    given = {name: values for name, values in tensors.items() if values.size}  # The others are optional inputs.
    return given | write_both_passes(request.both_passes)


def write_both_passes(wanted: bool) -> dict[str, np.ndarray]:
    return {"BOTH_PASSES": np.array([True])} if wanted else {}


def read_both_passes(tensors: Tensors) -> bool:
    return any(tensors.get("BOTH_PASSES", ()))


def read_request(tensors: Tensors) -> Request:
    supports = tuple(tensors.get("SUPPORT", ()))
    threshold = tensors.get("MIN_CONFIDENCE")
    return Request(
        support_images=supports,
        support_masks=tuple(tensors.get("SUPPORT_MASK", ())),
        support_defects=_texts(tensors, "SUPPORT_DEFECT") or (DEFAULT_DEFECT,) * len(supports),
        good=tuple(tensors.get("GOOD", ())),
        defects=_texts(tensors, "LOOK_FOR"),
        threshold=None if threshold is None else float(threshold[0]),
        gate=_optional_text(tensors, "GATE"),
        both_passes=read_both_passes(tensors),
        segmenter=_optional_text(tensors, "ONLY_SEGMENTER"),
        all_masks=any(tensors.get("ALL_MASKS", ())),
        reference=_optional_text(tensors, "SUPPORT_KEY"),
    )


def write_classification(answer: Classification) -> Tensors:
    return {
        "MODEL": _strings([answer.model]),
        "RELEASE": _strings([answer.release]),
        "KNOWN": np.array([answer.known]),
        "LABEL": _strings([answer.label or ""]),
        "BEST_CLASS": _strings([answer.best_class]),
        "PRELIMINARY_CLASS": _strings([answer.preliminary_class]),
        "SCORE": np.array([answer.score], np.float64),
        "THRESHOLD": np.array([answer.threshold], np.float64),
        "PLAIN_SCORE": np.array([answer.plain_score], np.float64),
        "FAULT": _strings([answer.fault or ""]),
        "PASSES": np.array([answer.passes], np.int32),
        "PROMPTED": np.zeros((0, 0, 3), np.uint8) if answer.prompted is None else answer.prompted,
    }


def read_classification(tensors: Tensors) -> Classification:
    return Classification(
        model=_texts(tensors, "MODEL")[0],
        release=_texts(tensors, "RELEASE")[0],
        known=bool(tensors["KNOWN"][0]),
        best_class=_texts(tensors, "BEST_CLASS")[0],
        preliminary_class=_texts(tensors, "PRELIMINARY_CLASS")[0],
        score=float(tensors["SCORE"][0]),
        threshold=float(tensors["THRESHOLD"][0]),
        plain_score=None if np.isnan(tensors["PLAIN_SCORE"][0]) else float(tensors["PLAIN_SCORE"][0]),
        fault=_texts(tensors, "FAULT")[0] or None,
        passes=int(tensors["PASSES"][0]),
        prompted=tensors["PROMPTED"] if tensors["PROMPTED"].size else None,
    )


def write_inspection(answer: Inspection, request: Request) -> Tensors:
    findings = answer.findings
    regions = [
        (index, *region.box, region.area, region.touches_edge)
        for index, finding in enumerate(findings)
        for region in finding.regions
    ]
    return {
        "MODEL": _strings([answer.model]),
        "RELEASE": _strings([answer.release]),
        "VERDICT": _strings([answer.verdict]),
        "KEY": _strings([request.key if request.has_examples else ""]),
        "SEGMENTER": _strings(f.segmenter for f in findings),
        "FAULT": _strings(f.fault or "" for f in findings),
        "DEFECT": _strings(f.defect for f in findings),
        "FOUND": np.array([f.found for f in findings]),
        "CONFIDENCE": _numbers(f.confidence for f in findings),
        "THRESHOLD": _numbers(f.threshold for f in findings),
        "P_FORWARD": _numbers(f.p_forward for f in findings),
        "P_REVERSE": _numbers(f.p_reverse for f in findings),
        "CYCLE_IOU": _numbers(f.cycle_iou for f in findings),
        "REGIONS": np.array(regions, np.int32).reshape(-1, 7),
        "MASK": _strings(b"" if f.mask is None else masks.encode(f.mask) for f in findings),
        "RESTORED_MASK": _strings(b"" if f.restored is None else masks.encode(f.restored) for f in findings),
    }


def read_inspection(tensors: Tensors) -> Inspection:
    def optional(name: str, index: int) -> float | None:
        return None if tensors[name][index] == NOT_RUN else float(tensors[name][index])

    def mask(name: str, index: int) -> np.ndarray | None:
        return images.load(tensors[name][index])[..., 0] > 0 if tensors[name][index] else None

    def regions(index: int) -> tuple[Region, ...]:
        return tuple(
            Region(box=(x, y, width, height), area=area, touches_edge=bool(touches_edge))
            for owner, x, y, width, height, area, touches_edge in tensors["REGIONS"].tolist()
            if owner == index
        )

    findings = [
        Finding(
            defect=defect,
            found=bool(tensors["FOUND"][index]),
            confidence=float(tensors["CONFIDENCE"][index]),
            threshold=float(tensors["THRESHOLD"][index]),
            p_forward=float(tensors["P_FORWARD"][index]),
            p_reverse=optional("P_REVERSE", index),
            cycle_iou=optional("CYCLE_IOU", index),
            regions=regions(index),
            mask=mask("MASK", index),
            segmenter=tensors["SEGMENTER"][index].decode(),
            fault=tensors["FAULT"][index].decode() or None,
            restored=mask("RESTORED_MASK", index),
        )
        for index, defect in enumerate(_texts(tensors, "DEFECT"))
    ]
    return Inspection(_texts(tensors, "MODEL")[0], _texts(tensors, "RELEASE")[0], tuple(findings))


def _strings(values: Iterable[str | bytes]) -> np.ndarray:
    return np.array([value.encode() if isinstance(value, str) else value for value in values], dtype=object)


def _numbers(values: Iterable[float | None]) -> np.ndarray:
    return np.array([NOT_RUN if value is None else value for value in values], np.float64)


def _texts(tensors: Tensors, name: str) -> tuple[str, ...]:
    try:
        return tuple(value.decode() for value in tensors.get(name, ()))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text") from error


def _optional_text(tensors: Tensors, name: str) -> str | None:
    texts = _texts(tensors, name)
    return texts[0] if texts else None
