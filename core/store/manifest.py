"""Stored folders: each has a `manifest.json`, and is written aside and renamed into place."""

import ctypes
import json
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import migrations

FORMAT_VERSION = 3
FILE = "manifest.json"

Manifest = dict[str, Any]


def write(folder: Path, kind: str, content: Manifest) -> None:
    stamp = {"looktwice": kind, "format_version": FORMAT_VERSION}
    document = stamp | content | stamp
    replace_file(folder / FILE, json.dumps(document, indent=2, allow_nan=False) + "\n")


def replace_file(file: Path, content: str | bytes) -> None:
    """Write a file whole or not at all. If it fails, an earlier file of that name stays as it was."""
    aside = file.with_name(f".{zlib.crc32(os.fsencode(file.name)):08x}.partial")  # A longer name might not fit.
    try:
        with aside.open("wb") as output:
            output.write(content.encode() if isinstance(content, str) else content)
            output.flush()
            os.fsync(output.fileno())
        aside.replace(file)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from error  # Name the file that was asked for.
    finally:
        with suppress(OSError):
            aside.unlink()


def flush(folder: Path) -> None:
    """Have its files on the disk before a rename makes them count, so that a power cut cannot empty them."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("r+b" if os.name == "nt" else "rb") as opened:
            os.fsync(opened.fileno())


def read(folder: Path, kind: str) -> Manifest:
    """The manifest of a folder of this kind: "checkpoint", "repository" or "release"."""
    try:
        document = json.loads((folder / FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{folder} is not a looktwice {kind}: it has no {FILE}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / FILE} is damaged: {error}") from error
    found = document.get("looktwice") if isinstance(document, dict) else None
    if found != kind:
        raise InputError(f"{folder} is not a looktwice {kind}" + (f" but a {found}" if found else ""))
    if document.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} has format version {document.get('format_version')}, and this looktwice reads "
            f"versions up to {FORMAT_VERSION}: upgrade looktwice"
        )
    try:
        return migrations.upgrade(document)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / FILE} is damaged: {error!r}") from error


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def check_replaceable(folder: Path, kind: str) -> None:
    """Refuse a destination that is neither vacant nor of this kind. Call it before the long work."""
    if is_vacant(folder):
        return
    try:
        read(folder, kind)
    except InputError as error:
        raise InputError(f"will not write into {folder}: {error}. Choose a new or empty folder") from error


@contextmanager
def staged(folder: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` if the block succeeds.

    Files that the user kept in the old folder, and that the new one does not have, are carried over.
    """
    from .scratch import scratch_folder  # It needs filelock, which a server does not have.

    folder = folder.resolve()
    check_replaceable(folder, kind)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        new = scratch / "new"
        new.mkdir()
        yield new
        if folder.exists():
            _carry_over(folder, new)
        flush(new)
        if not folder.exists():
            new.rename(folder)
        elif not _exchange(new, folder):
            _replace_in_steps(new, folder, discard=scratch / "old")


def _carry_over(old: Path, new: Path) -> None:
    for kept in old.iterdir():
        if not (new / kept.name).exists():
            copy = shutil.copytree if kept.is_dir() else shutil.copy2
            copy(kept, new / kept.name)


def _replace_in_steps(new: Path, folder: Path, discard: Path) -> None:
    """The old folder waits in plain sight. After a kill it may be the only copy, and scratch folders get removed."""
    old = folder.with_name(f"{folder.name}.old-{secrets.token_hex(4)}")
    try:
        folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists():
            old.rename(discard if folder.exists() else folder)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can. Between two renames, a kill would leave neither."""
    rename = sys.platform == "linux" and getattr(ctypes.CDLL(None), "renameat2", None)
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    return bool(rename) and rename(here, bytes(first), here, bytes(second), exchange) == 0
