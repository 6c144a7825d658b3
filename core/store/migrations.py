"""All that looktwice knows of its earlier formats. The rest of the code sees today's format only.

A stored manifest is upgraded in memory. A release's graphs and the code that Triton runs for it cannot be changed,
so what they answer is completed here instead.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..inspection.request import Request
from ..results import GENERAL, Inspection
from ..runtime.graphs import Handle, Run

Document = dict[str, Any]


def upgrade(document: Document) -> Document:
    """A manifest with today's keys. Its `format_version` still says which release wrote the folder."""
    if "task" in document:
        for step in (_from_1, _from_2)[document["format_version"] - 1 :]:
            document = step(document)
    return document


def absent_weights(document: Document) -> set[str]:
    """The tensors that a checkpoint may lack. A classifier of format 1 gives them no weight in its score."""
    if document["format_version"] > 1:
        return set()
    return {"prompted_bank", "centres.means", "centres.whitener", "prompted_centres.means", "prompted_centres.whitener"}


def upgrade_graphs(document: Document, run: Run) -> Run:
    """Complete the graphs of a release. A checkpoint lists none, since it always gets today's."""
    graphs = document.get("graphs", {})

    def with_two_nearnesses(graph: str, inputs: Mapping[str, Handle]) -> Mapping[str, Handle]:
        """The `classify` graph of format 1 gives one nearness and not two, and no picture of what it saw."""
        outputs = run(graph, inputs)
        nearness = np.pad(outputs["nearness"][:, None], ((0, 0), (0, 1)))
        return {**outputs, "nearness": nearness, "seen": np.zeros((len(nearness), 0, 0, 3), np.uint8)}

    def with_nothing_to_read(graph: str, inputs: Mapping[str, Handle]) -> Mapping[str, Handle]:
        """Formats 1 and 2 have no `read` graph. Given no vectors, one-shot takes any frame for the right product."""
        return {"vectors": np.zeros((0, 0), np.float32)} if graph == "read" else run(graph, inputs)

    if "classify" in graphs and "seen" not in graphs["classify"]:
        return with_two_nearnesses
    if "gather" in graphs and "read" not in graphs:
        return with_nothing_to_read
    return run


def upgrade_answer(tensors: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Add the output tensors that a served release before format 3 lacks."""
    if "VERDICT" not in tensors:
        added = {
            "PLAIN_SCORE": np.array([np.nan]),
            "PASSES": np.array([2]),
            "PROMPTED": np.zeros((0, 0, 3), np.uint8),
            "FAULT": np.array([b""], object),
        }
    else:
        count = len(tensors["DEFECT"])
        # Those releases answer a faulty frame with `unknown` at a confidence that no score reaches.
        faulty = (tensors["DEFECT"] == b"unknown") & (tensors["CONFIDENCE"] == 1)
        added = {
            "KEY": np.array([b""], object),
            "SEGMENTER": np.array([GENERAL.encode()] * count, object),
            "RESTORED_MASK": np.array([b""] * count, object),
            "FAULT": np.array([b"unusable" if each else b"" for each in faulty], object),
        }
    return {**added, **tensors}


def upgrade_summary(model: str, outputs: list[str], summary: Document) -> Document:
    """An ensemble of format 1 carries no summary. Its outputs tell its task, and nothing more can be known."""
    return {"model": model, "task": "inspect" if "VERDICT" in outputs else "classify"} | summary


def inspect_on_any_release(send: Callable[[Request], Inspection], request: Request) -> Inspection:
    """Send a request to a served release. One before format 3 has no ALL_MASKS input, and is asked another way."""
    try:
        return send(request)
    except InputError as error:
        if "ALL_MASKS" not in str(error):
            raise
        return with_all_masks(send, request)


def with_all_masks(ask: Callable[[Request], Inspection], request: Request) -> Inspection:
    """Answer `all_masks` from a served release before format 3, which gives every mask only at threshold 0."""
    request = replace(request, all_masks=False, both_passes=True)
    answer, findings = ask(request), []
    for index, finding in enumerate(answer.findings):
        if not finding.found and finding.p_reverse is not None:
            # A release of format 1 has the general segmenter alone, and no input to name it with.
            drawn = ask(replace(request, threshold=0.0)).findings[index]
            if drawn.segmenter != finding.segmenter:
                drawn = ask(replace(request, threshold=0.0, segmenter=finding.segmenter)).findings[index]
            finding = replace(finding, mask=drawn.mask)
        findings.append(finding)
    return replace(answer, findings=tuple(findings))


def _from_1(document: Document) -> Document:
    if document["task"] == "classify":
        document = document | {"settings": _classifier_from_1(**document["settings"])}
    else:
        document = document | {"settings": {"trained_gates": None, "tiles_at_once": 1} | document["settings"]}
        if "network" in document:
            document["network"] = {"trained": None} | document["network"]
    if "release" in document:
        document = {"target": "cpu", "precision": "fp32", "profiles": {}} | document
    return document


def _classifier_from_1(size: int, weights: list[float], offset: float, **kept: Any) -> Document:
    """Its score was one sum over both passes, and its label counted the prompted logits a tenth."""
    logit, neighbours, prompted = weights
    share = 0.01  # Small, so that the plain score is nearly on the scale of the whole.
    return kept | {
        "framing": {"size": size, "reduced_jpeg": False},
        "plain": {"weights": [logit / (1 - share), neighbours / (1 - share), 0, 0], "offset": offset / (1 - share)},
        "prompted": {"weights": [prompted / share, 0, 0, 0], "offset": 0.0},
        "share": share,
        "vote": 1 / 11,
        "doubt": None,
    }


def _from_2(document: Document) -> Document:
    settings = document["settings"]
    if "cloned_from" in document:  # It does not say why a release was cloned. Calibrating was the usual reason.
        document = {"calibration": {}} | document
    if document["task"] == "classify":
        return document | {"settings": _renamed(settings, "framing", "preprocessing")}
    if settings["product"]:
        product = _renamed(settings["product"], "strangest", "largest_median_distance")
        # It learned nothing else of its frames, so its other frame checks stay off.
        product["frames"] = {"exposure": product.pop("exposure")}
        settings = settings | {"product": product}
    if network := document.get("network"):
        backbone = {"name": "facebook/dinov2-small", "layers": [4, 6, 8, 10], "width": 384, "patch": 14}
        document = document | {
            "network": network | {"backbone": backbone, "model": network["backbone"], "landmarks": None}
        }
    return document | {"settings": settings}


def _renamed(document: Document, old: str, new: str) -> Document:
    return {new if key == old else key: value for key, value in document.items()}
