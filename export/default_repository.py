"""The repository behind `inspect --support` when none is named: built once, then cached."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from .. import core, dataset, model_repository, train
from ..core.store.scratch import scratch_folder


def default_repository(home: Path) -> Path:
    folder = home / f"default-{fingerprint()}"
    if not folder.exists():
        print(f"Building the default segmenter, once, in {folder}", file=sys.stderr)
        from ..train.matcher.default import default_checkpoint
        from .exporter import export

        home.mkdir(parents=True, exist_ok=True)
        with scratch_folder(home) as scratch:
            export({"inspect": default_checkpoint()}, scratch / "built")
            with suppress(OSError):  # Another call got there first, and may be reading its own.
                (scratch / "built").rename(folder)
    return folder


def fingerprint() -> str:
    """Of every file that the segmenter is made from, so that an upgrade is never answered by an old build."""
    digest = hashlib.sha256()
    for module_file in (core.__file__, dataset.__file__, model_repository.__file__, train.__file__, __file__):
        package = Path(module_file).parent
        for file in sorted(package.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(file.relative_to(package).as_posix().encode())
                digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
