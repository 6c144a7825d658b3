"""Scratch folders that do not outlive a killed process for ever."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = ".looktwice-scratch-"
LOCK, WORK = "lock", "work"
STARTING_SECONDS = 24 * 3600  # A folder with no work in it yet may belong to a process that is about to lock it.


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder under `parent`, or else under the system's temporary folder, for as long as the block runs.

    Its owner holds a lock, which the system releases however the process ends. So the scratch folders that killed
    processes left in the same place can be told from live ones, and they are removed first.
    """
    parent = parent or Path(tempfile.gettempdir())
    remove_abandoned(parent)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        work = Path(name, WORK)
        with FileLock(Path(name, LOCK)):
            work.mkdir()
            try:
                yield work
            finally:
                shutil.rmtree(work, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        # A lock that is held raises an OSError, as does a folder that another process has just removed.
        with suppress(OSError):
            if _is_own(folder) and _has_started(folder):
                with FileLock(folder / LOCK, timeout=0):
                    shutil.rmtree(folder / WORK, ignore_errors=True)
                shutil.rmtree(folder)


def _is_own(folder: Path) -> bool:
    """In a shared temporary folder, anyone can make an entry of this name."""
    return not folder.is_symlink() and (os.name == "nt" or folder.stat().st_uid == os.getuid())


def _has_started(folder: Path) -> bool:
    return (folder / WORK).exists() or time.time() - folder.stat().st_mtime > STARTING_SECONDS
