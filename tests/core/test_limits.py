"""Each file here is a header with no pixels behind it, so decoding it first would give "damaged"."""

import resource
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging import images
from looktwice.core.inspection.inspector import Inspector
from looktwice.core.inspection.request import Request
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.dataset.examples import make_request


def header(width, height):
    data = bytearray(images.encode(np.zeros((1, 1, 1), np.uint8)))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def test_too_many_pixels():
    assert images.size(header(10_000, 10_000)) == (10_000, 10_000)
    with pytest.raises(InputError, match="12000 x 12000"):
        images.load(header(12_000, 12_000))


def test_too_many_tiles(client, scratch):
    with pytest.raises(InputError, match="tiles, and the limit is 600"):
        client.inspect(header(11_000, 11_000), [scratch])


def test_too_many_supports_or_too_large_together(scratch):
    with pytest.raises(InputError, match="32 supports"):
        make_request([scratch] * 33)
    supports = tuple(header(11_000, 11_000 + number) for number in range(3))
    with pytest.raises(InputError, match="pixels together"):
        Inspector(None, InspectorSettings({})).inspect(scratch[0], Request(supports, supports, ("dent",) * 3))


def test_an_oversized_file_is_refused_under_a_memory_cap(tiny, tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**33)
    (tmp_path / "wide.png").write_bytes(header(60_000, 60_000))
    result = subprocess.run(
        [sys.executable, "-m", "looktwice.cli", "classify", *tmp_path.glob("*.png"), "--repository", tiny],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout.count("limit")) == (1, 2), result.stderr
