"""Tell the masks and overlays that we wrote from a user's files, and from ours that a user has edited or moved.

Each carries a comment in its header, with a digest of its source image's path and one of its own name and content.
"""

import hashlib
import os
import re
import struct
import zlib
from pathlib import Path

COMMENT = re.compile(rb"looktwice ([0-9a-f]{16}) [0-9a-f]{16}")
HEADER_BYTES = {".png": 33, ".jpg": 20}  # The comment follows a PNG's IHDR chunk, or a JPEG's JFIF segment.
HEAD_BYTES = 128  # These include the comment.


def source_id(image: Path) -> str:
    return _digest(os.fsencode(os.path.normpath(image.absolute())))


def stamped(content: bytes, name: Path, source: str) -> bytes:
    """A PNG or JPEG file with its comment. `name` is its path inside the output folder."""
    own = _digest(os.fsencode(name.as_posix()) + content)
    comment = f"looktwice {source} {own}".encode()
    at = HEADER_BYTES[name.suffix]
    return content[:at] + _segment(comment, name.suffix) + content[at:]


def source_of(folder: Path, name: Path) -> str | None:
    """The `source_id` of the image that a file was written for. None unless the file is just as we left it."""
    if name.suffix not in HEADER_BYTES or not (folder / name).is_file():
        return None
    try:
        with (folder / name).open("rb") as file:
            head = file.read(HEAD_BYTES)
            comment = COMMENT.search(head)
            if not comment:
                return None
            content = head + file.read()
    except OSError:
        return None
    source = comment[1].decode()
    unstamped = content.replace(_segment(comment[0], name.suffix), b"", 1)
    return source if stamped(unstamped, name, source) == content else None


def _segment(comment: bytes, suffix: str) -> bytes:
    """A JPEG's COM segment, or a PNG's tEXt chunk."""
    if suffix == ".jpg":
        return b"\xff\xfe" + struct.pack(">H", len(comment) + 2) + comment
    text = b"Software\0" + comment
    return struct.pack(">I", len(text)) + b"tEXt" + text + struct.pack(">I", zlib.crc32(b"tEXt" + text))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
