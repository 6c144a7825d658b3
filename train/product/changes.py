"""Which verdicts a new enrolment changes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.inspection import Inspector
from ...core.search import Search
from ...core.settings import InspectorSettings
from ..checkpoint import Checkpoint
from ..progress import track
from ..segmenter.network import Segmenter
from .encodings import CachingRunner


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
        if isinstance(checkpoint.network, Segmenter) and checkpoint.network.probe
    ]
    if len(inspectors) < 2:
        return None
    verdicts = (Change(path, *(_verdict(each, path) for each in inspectors)) for path in track(paths, "Comparing"))
    return [change for change in verdicts if change.before != change.after]


def _verdict(inspector: Inspector, path: Path) -> str:
    try:
        return inspector.inspect(path, Search()).verdict
    except InputError as error:
        return f"error ({error})"
