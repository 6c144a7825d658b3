"""Find the images in a folder.

A file that may be a picture is listed even if it cannot be read, so that it fails by name when it is loaded.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from .images import FORMAT_NAMES, SUFFIXES

# Pictures that are not read, and that their content may not give away: they can be text, headerless or empty.
UNREAD_SUFFIXES = re.compile(r"\.(raw|yuv|bayer|bin|svg|xpm|gif|hei[cf]|avif|jp2|j2k|jxl|dng|pam|pfm)")
# Documents, tables, archives, programs and models. Text files of any other ending are told by their content.
OTHER_SUFFIXES = re.compile(
    r"\.(txt|md|log|ini|jsonl?|xml|ya?ml|[ct]sv|pdf|(doc|xls|ppt)[xm]?|od[tsp]|parquet|db(-\w+)?|sqlite3?(-\w+)?"
    r"|zip|tar|t?gz|bz2|xz|zst|7z|rar|exe|dll|so|lnk|pyc|cache|pkl|pth?|ckpt|onnx|safetensors|plan|engine)"
)
SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|RIFF....WEBP|GIF8[79]a|....ftyp|....jP  "
    rb"|P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
    re.DOTALL,
)
NOT_IN_TEXT = re.compile(rb"[\x00-\x06\x0e-\x19]")
UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
HEAD_BYTES = 4096


def is_litter(name: str) -> bool:
    """True for what operating systems and archivers leave behind, such as `._a.jpg` or `__MACOSX`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def may_be_picture(path: Path) -> bool:
    """False only for a file that is known to be something else."""
    suffix = path.suffix.lower()
    if suffix.endswith("~"):  # A backup, such as `a.png~`.
        return False
    if path.exists() and not path.is_file():  # Reading a pipe or a device could wait for ever.
        return False
    if suffix in SUFFIXES or UNREAD_SUFFIXES.fullmatch(suffix):
        return True
    named_as_other = bool(OTHER_SUFFIXES.fullmatch(suffix))
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:  # A broken link, or no permission.
        return not named_as_other
    if SIGNATURES.match(head):
        return True
    is_text = head.startswith(UTF_16_MARKS) or not NOT_IN_TEXT.search(head)
    return not (named_as_other or is_text)


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    entries = sorted(path for path in folder.iterdir() if not is_litter(path.name))
    for path in entries:
        if not path.exists() and may_be_picture(path):  # It may have led to a whole class.
            raise InputError(f"{path} is a broken link: mend it or remove it")
    return [path for path in entries if path.is_dir()]


def list_images(folder: Path) -> list[Path]:
    """Every file under `folder` that may be a picture, at any depth, sorted."""
    found: list[Path] = []

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for parent, children, names in os.walk(folder, onerror=refuse, followlinks=True):
        children[:] = [name for name in children if not is_litter(name) and not _loops(Path(parent, name), folder)]
        files = (Path(parent, name) for name in names if not is_litter(name))
        found += filter(may_be_picture, files)
    return sorted(found)


def expand(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder by its images. Anything else stays, to be answered or to fail alone."""
    expanded: list[Path] = []
    for path in paths:
        images = list_images(path) if path.is_dir() else [path]
        if not images:
            raise InputError(f"{path} holds no {FORMAT_NAMES} images")
        expanded += images
    return expanded


def _loops(child: Path, root: Path) -> bool:
    """True for a link back to a folder that the walk from `root` is already inside."""
    return child.is_symlink() and any(child.samefile(root / above) for above in child.relative_to(root).parents)
