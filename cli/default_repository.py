"""The repository behind `inspect --support` when none is named: built once, then cached."""

import hashlib
import sys
from pathlib import Path

from .. import core, train
from ..core import manifest


def default_repository(home: Path) -> Path:
    folder = home / f"default-{_fingerprint()}"
    if not folder.exists():
        print(f"Building the default segmenter, once, in {folder}", file=sys.stderr)
        from ..export.repository import export
        from ..train.segmenter.default import default_checkpoint

        with manifest.staged(folder, "repository") as staging:
            export({"inspect": default_checkpoint()}, staging)
    return folder


def _fingerprint() -> str:
    """Of all that the segmenter is made from, so that an upgrade is never answered by an old build."""
    folders = Path(core.__file__).parent, Path(train.__file__).with_name("segmenter")
    files = sorted(file for folder in folders for file in folder.iterdir() if file.is_file())
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
