"""The repository behind `inspect --support` when none is named: built once, then cached."""

import hashlib
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from .. import core, train


def default_repository(home: Path) -> Path:
    folder = home / f"default-{_fingerprint()}"
    if not folder.exists():
        print(f"Building the default segmenter, once, in {folder}", file=sys.stderr)
        from ..export.repository import export
        from ..train.segmenter.default import default_checkpoint

        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".default-", dir=home) as scratch:
            export({"inspect": default_checkpoint()}, Path(scratch, "built"))
            with suppress(OSError):  # Another call got there first, and may be reading its own.
                Path(scratch, "built").rename(folder)
    return folder


def _fingerprint() -> str:
    """Of all that the segmenter is made from, so that an upgrade is never answered by an old build."""
    folders = Path(core.__file__).parent, Path(train.__file__).with_name("segmenter")
    files = sorted(file for folder in folders for file in folder.iterdir() if file.is_file())
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
