"""Bring the manifests of earlier format versions up to today's, in memory."""

from typing import Any


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    if document["format_version"] == 1 and document.get("task") == "classify":
        return document | {"settings": _classifier_from_1(**document["settings"])}
    return document


def _classifier_from_1(size: int, weights: list[float], offset: float, **kept: Any) -> dict[str, Any]:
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
