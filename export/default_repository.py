"""The repository behind `inspect --support` when none is named: built once, then cached."""

import hashlib
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from .. import core, model_repository, train


def default_repository(home: Path) -> Path:
    folder = home / f"default-{_fingerprint()}"
    if not folder.exists():
        print(f"Building the default segmenter, once, in {folder}", file=sys.stderr)
        from ..train.matcher.default import default_checkpoint
        from .exporter import export

        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".default-", dir=home) as scratch:
            export({"inspect": default_checkpoint()}, Path(scratch, "built"))
            with suppress(OSError):  # Another call got there first, and may be reading its own.
                Path(scratch, "built").rename(folder)
    return folder


def _fingerprint() -> str:
    """Of all that the segmenter is made from, so that an upgrade is never answered by an old build."""
    folders = [Path(package.__file__ or "").parent for package in (core, train, model_repository)]
    found = (file for folder in (*folders, Path(__file__).parent) for file in folder.rglob("*"))
    files = sorted(file for file in found if file.is_file() and "__pycache__" not in file.parts)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
