"""Which verdicts a new enrolment changes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.inspection.inspector import Inspector
from ...core.inspection.request import Request
from ...core.inspection.settings import InspectorSettings
from ...core.progress import track
from ..checkpoint import Checkpoint
from ..inspection_network import InspectionNetwork
from .feature_cache import CachingRunner


class Change(NamedTuple):
    image: Path
    before: str
    after: str


def changed_verdicts(old: Checkpoint, new: Checkpoint, paths: Sequence[Path], cache: Path) -> list[Change] | None:
    """None unless both checkpoints hold a product."""
    inspectors = [
        Inspector(
            CachingRunner(checkpoint.network, cache), InspectorSettings.from_json(checkpoint.manifest["settings"])
        )
        for checkpoint in (old, new)
        if isinstance(checkpoint.network, InspectionNetwork) and checkpoint.network.probe
    ]
    if len(inspectors) < 2:
        return None
    verdicts = (Change(path, *(_verdict(each, path) for each in inspectors)) for path in track(paths, "Comparing"))
    return [change for change in verdicts if change.before != change.after]


def _verdict(inspector: Inspector, path: Path) -> str:
    try:
        return inspector.inspect(path, Request()).verdict
    except InputError as error:
        return f"error ({error})"
