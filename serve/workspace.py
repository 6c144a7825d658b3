"""A server's private files: a temporary folder, and Triton's regions in /dev/shm.

Both bear one random name. A lock of that name in /dev/shm tells a running server's from those of a killed one.
"""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

SHARED_MEMORY = Path("/dev/shm")
PREFIX = "looktwice-serve-"


def is_plain(path: str | Path) -> bool:
    """Triton puts a model's path into a shell command unquoted, and waits for ever if that command fails."""
    return bool(re.fullmatch(r"[A-Za-z0-9_./-]+", str(path)))


@contextmanager
def workspace() -> Iterator[Path]:
    """A new folder with a plain path. Whatever killed servers of this user have left behind is removed first."""
    _clear_abandoned()
    folder = _parent() / f"{PREFIX}{secrets.token_hex(8)}"
    with FileLock(SHARED_MEMORY / f"{folder.name}.lock", thread_local=False):
        folder.mkdir(mode=0o700)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd's cleaning of old temporary files skips a locked folder.
            yield folder
        finally:
            os.close(descriptor)
            _remove(folder.name)


def region_prefix(folder: Path) -> str:
    return f"{folder.name}-"


def clear_regions(folder: Path) -> None:
    """Free the shared memory of a Triton that has ended."""
    for region in SHARED_MEMORY.glob(f"{region_prefix(folder)}*"):
        region.unlink(missing_ok=True)


def _parent() -> Path:
    temporary = Path(tempfile.gettempdir()).resolve()
    return temporary if is_plain(temporary) else Path("/tmp")


def _clear_abandoned() -> None:
    for lock in SHARED_MEMORY.glob(f"{PREFIX}*.lock"):
        with suppress(Timeout, OSError):  # Its server is running, or another is clearing it at this moment.
            if lock.stat().st_uid == os.getuid():
                with FileLock(lock).acquire(blocking=False):
                    _remove(lock.stem)


def _remove(name: str) -> None:
    folder = _parent() / name
    shutil.rmtree(folder, ignore_errors=True)
    clear_regions(folder)
    (SHARED_MEMORY / f"{name}.lock").unlink(missing_ok=True)
